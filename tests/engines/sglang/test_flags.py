"""The hierarchical cache, DFlash and the memory saver need a GPU. Only their flags can be checked here."""

import json
import subprocess
from pathlib import Path

import pytest

from runtime.inference.sglang.command import server_arguments
from runtime.spec.sglang import TUNING_ARGUMENTS
from tests.engines.sglang.conftest import sglang_spec

pytestmark = pytest.mark.engines
PARSE = """
import argparse, json, sys
from sglang.srt.server_args import ServerArgs
parser = argparse.ArgumentParser(allow_abbrev=False)
ServerArgs.add_cli_args(parser)
print(json.dumps([vars(parser.parse_args(sys.argv[1:])), list(parser._option_string_actions)], default=str))
"""


def test_sglangs_own_parser_takes_the_flags_that_need_a_gpu(sglang_python):
    options = {"hierarchical_cache": True, "host_cache_ratio": 3, "draft_model": "a/b", "draft_block_size": 8}
    options |= {"tensor_parallel": 4, "arguments": {"--mem-fraction-static": 0.6, "cuda_graph_bs_decode": [1, 8]}}
    spec = sglang_spec({"inference.sglang": options})
    arguments = server_arguments(spec, Path("model"), Path("draft"), on_cpu=False, with_routes=True)
    done = subprocess.run([sglang_python, "-c", PARSE, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    parsed, flags = json.loads(done.stdout.splitlines()[-1])
    expected = {
        "enable_hierarchical_cache": True,
        "hicache_ratio": 3,
        "speculative_algorithm": "DFLASH",
        "speculative_draft_model_path": "draft",
        "speculative_dflash_block_size": 8,
        "enable_memory_saver": True,
        "enable_weights_cpu_backup": True,
        "tp_size": 4,
        "dtype": "bfloat16",
        "mem_fraction_static": 0.6,
        "cuda_graph_bs_decode": [1, 8],
    }
    assert {name: parsed[name] for name in expected} == expected
    assert {f"--{name.replace('_', '-')}" for name in TUNING_ARGUMENTS} - set(flags) == set()
