"""What plain pytest and `--gpu-suite` must agree on."""

import json
import shutil
from xml.etree import ElementTree


def junit_cases(path):
    """Each case's name, with its kinds of result and the properties that the test recorded."""
    cases = []
    for case in ElementTree.parse(path).iter("testcase"):
        results = [(child.tag, child.get("type")) for child in case if child.tag != "properties"]
        properties = [(each.get("name"), each.get("value")) for each in case.iter("property")]
        own = [pair for pair in properties if not pair[0].startswith("gpu_suite.")]
        name = case.get("name")
        if "_varying" in name:  # its ids differ from one collection to the next
            name = name.partition("[")[0]
        cases.append((case.get("classname"), name, results, own))
    return sorted(cases, key=repr)


def junit_totals(path):
    (suite,) = ElementTree.parse(path).iter("testsuite")
    totals = {key: suite.get(key) for key in ("tests", "failures", "errors", "skipped")}
    return totals | {each.get("name"): each.get("value") for each in suite.findall("properties/*")}


def last_failed(suite):
    path = suite.path / ".pytest_cache/v/cache/lastfailed"
    return set(json.loads(path.read_bytes())) if path.exists() else set()


def observe(suite, run, *args):
    """Run `suite.plain` or `suite.run` on a clean cache. Gives the result and what must agree."""
    shutil.rmtree(suite.path / ".pytest_cache", ignore_errors=True)
    xml = suite.path.parent / "junit.xml"
    xml.unlink(missing_ok=True)
    result = run(f"--junitxml={xml}", *args)
    return result, {
        "status": result.status,
        "counts": result.counts,
        "last failed": last_failed(suite),
        "totals": junit_totals(xml),
        "cases": junit_cases(xml),
    }
