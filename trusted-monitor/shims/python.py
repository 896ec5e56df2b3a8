"""Turns CPython into a runtime: loads one function, then answers its calls.

Everything imported at the top delays every cold start, so it is limited to modules written in C.
`json` would bring in `re` and `enum`, hence its C scanner and encoder are used directly. Modules
that only word an error are imported when there is one.
"""

import _json
import builtins
import gc
import posix
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

# The library OS's end of this exchange is described in its `step` module.
CHANNEL = 1 << 30
SUCCESS, FAILURE, RAW_SUCCESS = 0, 1, 3
LOAD, CALL, RAW_CALL = 1, 2, 3
MAP_OBJECTS, OBJECTS_SIZE, OBJECT_GRAIN = 0x200, 512 << 30, 2 << 20
TAG, FORKED, SEED, INPUT = 0, 1, slice(2, 34), 34
INBOX_SIZE = 16 << 10

HANDLER_NAMES = ("handler", "lambda_handler", "main")
# Not the file's own name, which could hide a module of the standard library.
MODULE_NAME = "function"
FOLDER = "/function"
ENTRY_VARIABLE = b"HUSHFIRE_ENTRY"
CO_VARARGS, CO_COROUTINE = 0x04, 0x80
JSON_SPACE = " \t\n\r"


class Failure(Exception):
    """A step failed, and this is all that there is to say."""


class Context:
    """A handler's second argument."""

    def __init__(self, function_name: str, window: memoryview) -> None:
        self.function_name = function_name
        self.objects: list[memoryview] | dict[str, list[memoryview]] = []
        self._request_id = ""
        self._rest = window

    def create(self, size: int) -> memoryview:
        """A data object of `size` zeros. The stages that take this one's result can read it."""
        if size < 1:
            raise ValueError("a data object has at least one byte")
        try:
            posix.ftruncate(CHANNEL, size)
        except OSError:
            raise ValueError("a call can create at most 256 data objects") from None
        return self._next_object(size)

    def _next_object(self, size: int) -> memoryview:
        view, self._rest = self._rest[:size], self._rest[size + -size % OBJECT_GRAIN :]
        return view

    @property
    def aws_request_id(self) -> str:
        """A random name for this call."""
        self._request_id = self._request_id or posix.urandom(16).hex()
        return self._request_id


class RandomWatcher:
    """An import hook that hands `random` to `_hushfire_generators` as soon as it has loaded."""

    @classmethod
    def find_spec(cls, name: str, *_: object) -> "Any":
        if name != "random":
            return None
        sys.meta_path.remove(cls)
        import _hushfire_generators

        forks.append(_hushfire_generators)
        return _hushfire_generators.watch()


# What has to know of forks: modules that have `before_fork(is_last)` and `after_fork(seed)`.
forks: "list[Any]" = []


def refuse_constant(name: str) -> "NoReturn":
    raise ValueError(f"{name} is not a JSON value")


def refuse_object(value: object) -> "NoReturn":
    raise TypeError(f"an object of type {type(value).__name__} has no JSON form")


class ScannerSettings:
    strict = True
    object_hook = object_pairs_hook = array_hook = None
    parse_float = float
    parse_int = int
    parse_constant = refuse_constant


scan = _json.make_scanner(ScannerSettings)  # type: ignore[arg-type]
open_containers: "dict[int, Any]" = {}
encode = _json.make_encoder(
    open_containers, refuse_object, _json.encode_basestring, None, ":", ",", False, False, False
)


def parse(data: "bytes | memoryview") -> object:
    try:
        text = str(data, "utf-8").removeprefix("\ufeff")
        try:
            bare = text.strip(JSON_SPACE)
            event, end = scan(bare, 0)
            if end == len(bare):
                return event
        except Exception:
            pass
        # The scanner can only say what is wrong once `json` is loaded.
        import json

        return json.loads(text, parse_constant=refuse_constant)
    except (ValueError, RecursionError) as error:
        raise Failure(f"the input is not JSON: {error}") from None


def parse_values(data: bytes, context: "Context | None") -> object:
    """The event of a stage in a chain. Its objects go to `context`."""
    start = data.index(b"\n") + 1
    events, objects = {}, {}
    for name, is_raw, size, object_sizes in scan(data[:start].decode(), 0)[0]:
        value, start = data[start : start + size], start + size
        events[name] = value if is_raw else parse(value)
        if context:
            objects[name] = [context._next_object(it).toreadonly() for it in object_sizes]
    several = len(events) > 1
    if context:
        context.objects = objects if several else objects[name]
    return events if several else events[name]


def serialise(result: object) -> "tuple[int, bytearray]":
    if isinstance(result, (bytes, bytearray, memoryview)):
        return RAW_SUCCESS, bytearray(result)
    try:
        # A lone surrogate has no UTF-8, and its backslash form is its JSON escape.
        return SUCCESS, bytearray("".join(encode(result, 0)), "utf-8", "backslashreplace")
    except (TypeError, ValueError, RecursionError) as error:
        raise Failure(f"the result is not JSON: {error}") from None
    finally:
        open_containers.clear()


def wants_context(handler: "Any", name: str) -> bool:
    """Whether the handler's second parameter is required, or is named as a context."""
    plain = type(handler) is type(wants_context) and not hasattr(handler, "__wrapped__")
    if plain and not handler.__code__.co_flags & CO_VARARGS:
        names = handler.__code__.co_varnames[: handler.__code__.co_argcount]
        required = len(names) - len(handler.__defaults__ or ())
    else:
        from inspect import Parameter, signature

        parameters = signature(handler).parameters.values()
        positional = [it for it in parameters if it.kind <= Parameter.POSITIONAL_OR_KEYWORD]
        names = [it.name for it in positional]
        required = sum(it.default is Parameter.empty for it in positional)
        if any(it.kind == Parameter.VAR_POSITIONAL for it in parameters):
            names += ["event", "context"][len(names) :]
    if not names or required > 2:
        raise Failure(f"{name}({', '.join(names)}) must take (event) or (event, context)")
    return required == 2 or (len(names) > 1 and names[1] in ("context", "ctx"))


class Function:
    """A handler, ready to be called."""

    def __init__(self, handler: "Callable[..., Any]", name: "str | None") -> None:
        """`name` is the context's `function_name`, or None if the handler takes no context."""
        self.handler = handler
        self.name = name
        if name is not None:
            from mmap import MAP_PRIVATE, mmap

            self.window = memoryview(mmap(-1, OBJECTS_SIZE, MAP_PRIVATE | MAP_OBJECTS))

    def call(self, kind: int, data: "bytes | memoryview") -> "tuple[int, bytearray]":
        context = None if self.name is None else Context(self.name, self.window)
        if kind == CALL:
            event = parse(data)
        else:
            event = bytes(data) if kind == RAW_CALL else parse_values(bytes(data), context)
        result = self.handler(event, context) if context else self.handler(event)
        if type(result).__name__ == "coroutine":
            import asyncio

            result = asyncio.run(result)
        return serialise(result)


def offer_storage(name: str) -> object:
    """Answers `from . import storage`, unless the function has such a module of its own."""
    if name != "storage" or {"storage", "storage.py"} & {*posix.listdir(FOLDER)}:
        raise AttributeError(f"module {MODULE_NAME!r} has no attribute {name!r}")
    return __import__("hushfire_store")


def import_function(file_name: str) -> object:
    path = f"{FOLDER}/{file_name}"
    with open(path, "rb", buffering=0) as file:
        source = file.read()
    if source.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise Failure(f"{file_name} is saved as UTF-16, which Python cannot read: save it as UTF-8")

    # A package, so that the files beside it can be imported with a relative name too.
    module = sys.modules[MODULE_NAME] = type(sys)(MODULE_NAME)
    module.__spec__ = type(sys.__spec__)(MODULE_NAME, None, origin=path)
    module.__path__ = module.__spec__.submodule_search_locations = [FOLDER]
    module.__file__, module.__package__ = path, MODULE_NAME
    module.__getattr__ = offer_storage  # type: ignore[method-assign]
    if len(posix.listdir(FOLDER)) > 1:
        sys.path.insert(0, FOLDER)
    sys.argv = [path]
    exec(compile(source, path, "exec"), vars(module))
    return module


def load(file_name: str) -> Function:
    posix.putenv(ENTRY_VARIABLE, file_name)
    module = import_function(file_name)
    for name in HANDLER_NAMES:
        handler = getattr(module, name, None)
        if callable(handler):
            break
    else:
        raise Failure(f"{file_name} has no handler: define handler(event), lambda_handler or main")
    if hasattr(handler, "__code__") and handler.__code__.co_flags & CO_COROUTINE:
        import asyncio  # noqa: F401  (once here, and not in every call)
    takes_context = wants_context(handler, name)
    return Function(handler, file_name.removesuffix(".py") if takes_context else None)


def describe(error: BaseException) -> str:
    if isinstance(error, Failure):
        return str(error)
    import traceback

    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames)).rstrip("\n")
    if isinstance(error, SystemExit):
        return f"the function called exit({error.code!r}) instead of returning\n{text}"
    return text


def prepare_to_fork(*, is_last: bool) -> None:
    for module in forks:
        module.before_fork(is_last)
    # The collector writes to each object that it visits, which would dirty its page.
    gc.freeze()


def flush_replaced_streams() -> None:
    """The original streams are unbuffered, but the function's own may not be."""
    for stream in (sys.stdout, sys.stderr):
        try:  # noqa: SIM105  (`contextlib` is slow to import)
            stream.flush()
        except Exception:
            pass


def warm_up() -> None:
    """Runs what every load and call runs, so that its one-time work is done before the fork."""
    compile(b"", "", "exec")
    echo = Function(lambda event: event, None)
    for _ in range(16):
        echo.call(CALL, memoryview(b'{"a": [1, 2.5, "b", null]}'))


def start(package_directories: str, *imports: str) -> None:
    """Does what the zygote's command line asks for."""
    # `site` would define these.
    builtins.exit = builtins.quit = sys.exit  # type: ignore[assignment]
    sys.meta_path.insert(0, RandomWatcher)
    if package_directories:
        import site

        for directory in package_directories.split(":"):
            site.addsitedir(directory)
    for name in imports:
        __import__(name)
    warm_up()
    prepare_to_fork(is_last=False)


def serve() -> "NoReturn":
    inbox = memoryview(bytearray(INBOX_SIZE))
    start(*sys.argv[1:])

    outcome, output = SUCCESS, bytearray()
    while True:
        inbox[TAG] = outcome
        size = posix.readv(CHANNEL, (inbox, output))
        fits = INPUT + size <= INBOX_SIZE
        data = inbox[INPUT : INPUT + size] if fits else posix.read(CHANNEL, size)
        try:
            if inbox[FORKED]:
                for module in forks:
                    module.after_fork(inbox[SEED])
            if inbox[TAG] == LOAD:
                function = load(str(data, "utf-8"))
                prepare_to_fork(is_last=True)
                outcome, output = SUCCESS, bytearray()
            else:
                outcome, output = function.call(inbox[TAG], data)
        except BaseException as error:
            outcome, output = FAILURE, bytearray(describe(error), "utf-8", "backslashreplace")
        if sys.stdout is not sys.__stdout__ or sys.stderr is not sys.__stderr__:
            flush_replaced_streams()


if __name__ == "__main__":
    serve()
elif __name__ == "__mp_main__":
    # A new interpreter of `multiprocessing`, which will look for the function's names.
    import_function(posix.environ[ENTRY_VARIABLE].decode())
