"""The table of devices, the user's file and the calibration."""

import pytest
from support import cli

from dltoolkit.common.errors import DLToolkitError
from dltoolkit.models import hardware


def properties(arch, units, gib):
    major, minor = map(int, arch.split("."))
    return {"computeMajor": major, "computeMinor": minor, "numSms": units} | {
        "totalGlobalMem": int(gib * 2**30)
    }


@pytest.mark.parametrize(
    ("name", "stated", "model"),
    [
        ("NVIDIA H100 80GB HBM3", {}, "H100 SXM5"),
        ("NVIDIA L4", {}, "L4"),
        ("NVIDIA L40", properties("8.9", 142, 44.5), "L40"),
        ("NVIDIA A10G", properties("8.6", 80, 22), "A10G"),
        ("NVIDIA H800", properties("9.0", 132, 79), "H800 SXM5"),
        ("NVIDIA GeForce RTX 3060", properties("8.6", 28, 11.6), "RTX 3060"),
        ("NVIDIA RTX A6000", properties("8.6", 84, 47.5), "RTX A6000"),
        ("Quadro RTX 8000", properties("7.5", 72, 47.5), "Quadro RTX 8000"),
        ("NVIDIA GeForce RTX 3080 Laptop GPU", properties("8.6", 48, 15.7), None),
        ("NVIDIA GeForce RTX 4060 Laptop GPU", properties("8.9", 24, 7.7), None),
        ("NVIDIA GeForce RTX 3070 Ti", properties("8.6", 48, 7.7), None),
        ("Tesla V100-DGXS-32GB", properties("7.0", 80, 31.7), "V100 SXM2 32GB"),
        ("AMD Instinct MI300X VF", properties("9.4", 304, 191.5), "MI300X"),
        ("", properties("9.4", 304, 192), "MI300X"),
        (None, properties("9.4", 304, 256), "MI325X"),
        ("AMD Radeon Graphics", properties("9.0", 104, 64), "MI250"),
        ("AMD Radeon Graphics", properties("11.0", 48, 24), None),
        ("AMD Instinct MI250X/MI250", properties("9.0", 110, 64), "MI250X"),
        (None, {"numSms": "many", "totalGlobalMem": None}, None),
    ],
)
def test_a_device_is_identified(name, stated, model):
    found = hardware.identify(name, stated)
    assert (found and found.model) == model


def test_a_mig_slice_has_its_share():
    part = hardware.identify("NVIDIA A100 80GB PCIe MIG 1g.10gb", properties("8.0", 14, 9.5))
    assert part.fp16_tflops == pytest.approx(312 * 14 / 108)
    assert part.memory_gb_s == pytest.approx(1935 / 8)


def test_peaks_follow_the_type_and_the_kind_of_work():
    a100, v100 = hardware.find("a100 pcie 80gb"), hardware.find("V100")
    assert a100.peak("float64", matrix=True) == 19.5e12
    assert a100.peak("float64", matrix=False) == 9.7e12
    assert a100.peak("complex128", matrix=True) == 19.5e12 / 4
    assert a100.peak("float32", matrix=True, tf32=True) == 156e12
    assert a100.peak("bfloat16", matrix=True) == 312e12
    assert v100.peak("bfloat16", matrix=True) is None
    with pytest.raises(DLToolkitError, match="H100 SXM5"):
        hardware.find("A1")


def test_the_users_file_changes_and_adds_devices(tmp_path, monkeypatch):
    path = tmp_path / "devices.toml"
    path.write_text('["T4"]\nmemory_gb_s = 300\n["NVIDIA L20"]\nfp32_tflops = 90.5\n')
    monkeypatch.setenv("DLTOOLKIT_DEVICES", str(path))
    t4 = hardware.identify("Tesla T4", {})
    assert (t4.memory_gb_s, t4.fp32_tflops) == (300, 8.1)
    assert hardware.identify("NVIDIA L20", {"numSms": 92}).fp32_tflops == 90.5


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (None, "no such file"),
        ("[T4", "cannot be read"),
        ("units = 3", "heading"),
        ("[T4]\nbandwidth = 3", "memory_gb_s"),
        ("[T4]\nfp32_tflops = 0", "fp32_tflops"),
        ("[T4]\nfp32_tflops = nan", "fp32_tflops"),
    ],
)
def test_a_bad_file_is_named(tmp_path, monkeypatch, text, said):
    path = tmp_path / "devices.toml"
    if text:
        path.write_text(text)
    monkeypatch.setenv("DLTOOLKIT_DEVICES", str(path))
    with pytest.raises(DLToolkitError, match=f"devices.toml.*{said}"):
        hardware.devices()


def test_calibrate_prints_such_a_file(tmp_path, monkeypatch):
    (tmp_path / "cpu.toml").write_text(cli("calibrate", "--threads", 1).stdout)
    monkeypatch.setenv("DLTOOLKIT_DEVICES", str(tmp_path / "cpu.toml"))
    cpu = hardware.devices()["cpu"]
    assert cpu.units == 1
    assert 1e-4 < cpu.fp64_tflops < 2
    assert 0.1 < cpu.memory_gb_s < 1000
