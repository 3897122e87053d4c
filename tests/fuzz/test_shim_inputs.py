import struct
import subprocess

from tests.fuzz.mutation import damaged_samples
from tests.fuzz.shim_inputs import CC, FLAGS, SAMPLES, SANITIZERS, SOURCE


def test_no_limits_file_or_order_makes_the_shim_misuse_memory(tmp_path):
    subprocess.run([CC, *FLAGS, *SANITIZERS, SOURCE, "-o", tmp_path / "program"], check=True)
    inputs = b"".join(struct.pack("I", len(each)) + each for each in damaged_samples(SAMPLES, 5000))
    result = subprocess.run([tmp_path / "program"], input=inputs, capture_output=True)
    assert result.returncode == 0, result.stderr.decode()
    usable_files, orders = map(int, result.stdout.split())
    assert min(usable_files, orders) > 50, "nearly every input was refused at once"
