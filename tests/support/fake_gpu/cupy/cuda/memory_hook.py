import threading

_thread = threading.local()


def get_memory_hooks():
    return vars(_thread).setdefault("hooks", {})


def tell(event, **facts):
    for hook in get_memory_hooks().values():
        getattr(hook, event)(**facts)


class MemoryHook:
    name = "MemoryHook"
    alloc_postprocess = malloc_preprocess = malloc_postprocess = free_postprocess = dict

    def __enter__(self):
        get_memory_hooks()[self.name] = self

    def __exit__(self, *_):
        del get_memory_hooks()[self.name]
