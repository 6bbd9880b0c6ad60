import threading

_thread = threading.local()


def get_memory_hooks():
    return vars(_thread).setdefault("hooks", {})


def tell(event, **facts):
    for hook in get_memory_hooks().values():
        getattr(hook, event)(**facts)
