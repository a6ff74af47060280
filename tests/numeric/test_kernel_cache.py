import os
import subprocess
import sys

import pytest

KERNELS = """
import math
import os
import sys

from simstudy.numeric.jit import kernel, routine


def kernel_for(size):
    @routine
    def too_long_to_inline(x):
{body}
        return size + (x > 2)

    return kernel(lambda x: too_long_to_inline(x) + too_long_to_inline(-x))


for size in (1, 2):
    if sys.argv[1] == "fork" and os.fork():
        os.wait()
        continue
    print(kernel_for(size)(1.0))
    if sys.argv[1] == "fork":
        break
""".format(body="        x = math.sin(x)\n" * 100)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks")
def test_kernels_compiled_by_different_processes_keep_their_own_routines(tmp_path):
    script = tmp_path / "kernels.py"
    script.write_text(KERNELS)
    environment = {**os.environ, "SIMSTUDY_CACHE": str(tmp_path / "cache")}
    for how in ("fork", "load both"):
        printed = subprocess.check_output([sys.executable, script, how], env=environment, text=True)
        assert printed.split() == ["2", "4"]
