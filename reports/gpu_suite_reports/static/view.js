// What is being looked at lives in the address, as #q=norm&verdict=victim&test=..., so that a
// link shows its reader the same thing. Also the controls that both kinds of page bind to it.

const view = {
  listeners: [],
  params: () => new URLSearchParams(location.hash.includes("=") ? location.hash.slice(1) : ""),
  get: (key) => view.params().get(key) ?? "",

  set(changes, { push = false } = {}) {
    const params = view.params();
    for (const [key, value] of Object.entries({ at: "", ...changes })) {
      if (value) params.set(key, value);
      else params.delete(key);
    }
    const query = params.toString().replaceAll("%2F", "/").replaceAll("%3A", ":");
    const address = location.href.split("#")[0] + (query && `#${query}`);
    history[push ? "pushState" : "replaceState"](null, "", address);
    view.notify();
  },

  /** Calls `draw` now, and whenever one of `keys` changes. */
  watch(keys, draw) {
    let last;
    const check = () => {
      const now = JSON.stringify(keys.map(view.get));
      if (now === last) return;
      last = now;
      draw(...keys.map(view.get));
    };
    view.listeners.push(check);
    check();
  },

  notify: () => view.listeners.forEach((check) => check()),

  /** Scrolls to the section that the address names, or to the table that it filters. */
  reveal() {
    const filtered = ["q", "verdict", "sort", "cause"].some(view.get);
    const section = document.getElementById(view.get("at") || (filtered ? "tests" : location.hash.slice(1)));
    if (!section) return;
    section.scrollIntoView();
    if (!$("#test").open) section.focus({ preventScroll: true });
  },

  ready() {
    view.reveal();
    document.documentElement.dataset.ready = "true";
  },
};

addEventListener("hashchange", () => {
  view.notify();
  if (!view.get("test")) view.reveal();
});

// A test opens over the current filter, and a jump to a section keeps it.
document.addEventListener("click", (event) => {
  const target = event.target.closest("a")?.getAttribute("href");
  if (!target?.startsWith("#") || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const asked = target.includes("=") ? Object.fromEntries(new URLSearchParams(target.slice(1))) : { at: target.slice(1) };
  if (asked.test) return view.set(asked, { push: true });
  view.set({ test: "", ...(asked.at ? {} : { q: "", verdict: "", cause: "" }), ...asked }, { push: true });
  view.reveal();
});

document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input, select") || $("#test").open) return;
  event.preventDefault();
  $("#q").focus();
});

function bindControl(key) {
  const control = document.getElementById(key);
  control.addEventListener("input", () => view.set({ [key]: control.value }));
  view.watch([key], (value) => {
    if (control.value !== value) control.value = value;
  });
}

/** Whether a lower-case text holds every word of the query. */
function matcher(query) {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  return (text) => words.every((word) => text.includes(word));
}

/** Draws the first rows of a long list, and more on request. Returns the function that sets the list. */
function pager(section, first, drawRow) {
  const [body, status, more] = ["tbody", ".shown", ".more"].map((selector) => $(selector, section));
  let rows = [];
  function extend(howMany) {
    const from = body.rows.length;
    body.append(...rows.slice(from, from + howMany).map(drawRow));
    const shown = body.rows.length;
    more.hidden = shown === rows.length;
    status.textContent = !rows.length ? "No test matches." : `${more.hidden ? "" : `${count(shown)} of `}${plural(rows.length, "test")}`;
    return body.rows[from];
  }
  more.addEventListener("click", () => $("a", extend(100)).focus({ preventScroll: true }));
  return (list) => {
    rows = list;
    body.replaceChildren();
    extend(first);
  };
}

/** Shows each test with the id that the address names in the dialog. `describe(index)` gives its content. */
function bindDialog(nodeids, describe) {
  const dialog = $("#test");
  const close = () => view.set({ test: "" });
  dialog.addEventListener("cancel", close);
  dialog.addEventListener("click", ({ target }) => (target === dialog || target.matches(".close")) && close());
  view.watch(["test"], (nodeid) => {
    if (!nodeid) return dialog.close();
    const found = [...nodeids.keys()].filter((i) => nodeids[i] === nodeid);
    $("h2", dialog).textContent = nodeid;
    if (!dialog.open) dialog.showModal();
    fill($(".body", dialog), !found.length ? el("p", null, "This page has no test with that id.") :
      found.map((i, n) => [found.length > 1 && el("h3", null, `Test ${n + 1} of ${found.length} with this id`), describe(i)]));
  });
}
