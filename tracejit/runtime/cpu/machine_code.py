"""Compiles LLVM assembly and loads it into this process. Code is freed with its `Library`."""

from __future__ import annotations

import itertools
import sys
import threading
from collections.abc import Callable, Iterable, Mapping
from functools import cache, lru_cache
from typing import Any, TypeVar

import llvmlite
import llvmlite.binding as llvm

from tracejit.runtime import disk_cache
from tracejit.runtime.cpu.host import Processor
from tracejit.runtime.forks import compiling

Library = Any  # llvmlite's ResourceTracker: indexing it by a symbol gives an address
Result = TypeVar("Result")

_RECIPE = 1  # raise it when the passes or the machine's options change
_LIBRARIES_PER_LINKER = 32
_names = itertools.count()
# JITLink keeps a library's sections together, but llvmlite lacks it on Windows. The older linker
# maps each by itself, so among large arrays code can land over 2 GB from its constants. It gets
# code with 64-bit addresses, and in ELF files, since it cannot relocate all that COFF files hold.
_HAS_JITLINK = sys.platform != "win32"


def on_compiler_thread(work: Callable[[], Result]) -> Result:
    """Do `work`, which uses LLVM or Numba, on a thread that Ctrl-C cannot land in.

    An interrupt inside either can crash the process. The caller still gets it at once.
    """
    if compiling._is_owned():  # type: ignore[attr-defined]
        return work()
    outcome: list[Any] = []
    failure: list[BaseException] = []

    def run() -> None:
        try:
            with compiling:
                outcome.append(work())
        except BaseException as error:
            failure.append(error)

    thread = threading.Thread(target=run, name="tracejit compiler")
    try:
        thread.start()
    except RuntimeError:  # Python is exiting, or the process may have no more threads
        run()
    else:
        thread.join()
    if failure:
        raise failure.pop()
    return outcome.pop()


def compile_assembly(text: str, processor: Processor) -> bytes:
    """An object file. The text spells out the whole program, so it is the bulk of the key."""
    made_by = _RECIPE, llvmlite.__version__, llvm.llvm_version_info, llvm.get_process_triple()
    made_for = processor.name, sorted(processor.features)
    key = f"{made_by} {made_for} {text}"
    code = disk_cache.load(key)
    if code is None:
        code = _run_llvm(text, processor)
        disk_cache.store(key, code)
    return code


def _run_llvm(text: str, processor: Processor, splits_stack: bool = True) -> bytes:
    """The emitter has done the vectorising and hoisting, so few passes run."""
    machine = _machine(processor)
    # In a context of its own, since a context keeps every constant that it has seen.
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        # llvmlite leaks 1.5 kB with each builder, but one that has run holds dangling callbacks.
        builder = llvm.create_pass_builder(machine, llvm.PipelineTuningOptions(2))
        _passes(splits_stack).run(module, builder)
        try:
            module.verify()
        except RuntimeError:
            if not splits_stack:
                raise
            # LLVM 22's SROA joins the vectors stored to a stack array at the highest one's store,
            # which may come before the others exist. Emitting that would abort the process.
            return _run_llvm(text, processor, splits_stack=False)
        return bytes(machine.emit_object(module))


@cache
def _passes(splits_stack: bool) -> Any:
    """Made once, since llvmlite never frees a pass manager."""
    passes = llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    if splits_stack:
        passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_instruction_combine_pass()
    return passes


def link(code: bytes, exports: Iterable[str], imports: Mapping[str, int]) -> Library:
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    for symbol, address in imports.items():
        builder.import_symbol(symbol, address)
    for symbol in exports:
        builder.export_symbol(symbol)
    number = next(_names)
    return builder.link(_linker(number // _LIBRARIES_PER_LINKER), f"tracejit{number}")


@cache
def _machine(processor: Processor) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    flags = [f"+{name}" for name in sorted(processor.features)]
    flags += [f"-{name}" for name in sorted(processor.lacking)]
    suffix, reloc, model = ("", "pic", "small") if _HAS_JITLINK else ("-elf", "static", "large")
    target = llvm.Target.from_triple(llvm.get_process_triple() + suffix)
    return target.create_target_machine(
        processor.name, ",".join(flags), opt=2, reloc=reloc, codemodel=model, jit=True
    )


@lru_cache(maxsize=1)
def _linker(generation: int) -> Any:
    """A linker keeps 10 kB of each library that it ever had. It is freed with the last of them."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler(use_jit_link=_HAS_JITLINK, suppress_errors=True)
