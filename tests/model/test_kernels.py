"""The GPU kernels, without a GPU: Triton's interpreter runs them, and its compiler builds them for real cards."""

import os
import subprocess
import sys

import pytest

pytest.importorskip("triton")


@pytest.mark.parametrize(("check", "interpreted"), [("agree_with_torch", "1"), ("build_for_cards", "0")])
def test_kernels(check, interpreted):
    # Triton reads this variable when it is imported, so each check has a process of its own.
    command = [sys.executable, "-c", f"from tests.support.kernels import {check}; {check}()"]
    done = subprocess.run(command, env=os.environ | {"TRITON_INTERPRET": interpreted}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
