"""The text of a whole step: the same in every process, light on the stack, and portable."""

import os
import re
import subprocess
import sys

import llvmlite.binding as llvm
import numpy as np
import pytest

import tracejit as tj
from tests.schedule.random_graphs import random_case
from tracejit.codegen.cpu.steps import emit_program
from tracejit.runtime.cpu.host import Processor
from tracejit.runtime.executable import layout_of
from tracejit.schedule.pipeline import schedule
from tracejit.transforms.pipeline import finish


def text_for(seed, features):
    graph, arrays = random_case(seed)
    processor = Processor("generic", frozenset(features))
    program = schedule(finish(graph), [layout_of(x).strides for x in arrays], processor.target())
    return emit_program(program, processor.features).text


def test_the_text_does_not_depend_on_hashes_or_addresses():
    script = f"from runpy import run_path; text_for = run_path({__file__!r})['text_for']\n"
    script += "for seed in range(30): print(text_for(seed, ['avx']), end='')"
    environment = os.environ | {"PYTHONHASHSEED": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed == "".join(text_for(seed, ["avx"]) for seed in range(30))


@pytest.mark.parametrize("seed", range(8))
def test_a_step_compiles_for_aarch64(seed):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple("aarch64-unknown-linux-gnu").create_target_machine()
    assert "step:" in machine.emit_assembly(llvm.parse_assembly(text_for(seed, ["neon"])))


def test_calls_and_regions_share_their_stack_memory():
    def tables(count):
        def factors(*matrices):
            return [np.linalg.cholesky(a) for a in matrices]

        source = tj.jit(factors).explain(*[np.eye(50 + k) for k in range(count)]).source
        return re.findall(r"alloca \[\d+ x i64\]", source[source.index("@step(") :])

    assert tables(2) == tables(12)
