"""NVML's calls that the project makes. A handle is a ``fake_card.Card``."""

import os
from types import SimpleNamespace

import fake_card
from fake_card import process

NVML_ERROR_NOT_FOUND, NVML_ERROR_DRIVER_NOT_LOADED, NVML_ERROR_LIBRARY_NOT_FOUND = 6, 9, 12
NVML_COMPUTEMODE_PROHIBITED, NVML_COMPUTEMODE_EXCLUSIVE_PROCESS = 2, 3


class NVMLError(Exception):
    def __init__(self, value):
        self.value = value


def nvmlInit():
    if not fake_card.cards():
        raise NVMLError(NVML_ERROR_LIBRARY_NOT_FOUND)
    if fake_card.setting("EAGER_NVML", 0):
        process.init()


def nvmlShutdown():
    """There is nothing to close."""


def nvmlSystemGetDriverVersion():
    return "580.0"


def nvmlSystemGetCudaDriverVersion():
    return fake_card.setting("CUDA", 13000)


def nvmlDeviceGetCount():
    return len(fake_card.cards())


def nvmlDeviceGetHandleByIndex(index):
    return fake_card.cards()[index]


def nvmlDeviceGetHandleByUUID(uuid):
    for whole in fake_card.cards():
        for card in (whole, *whole.slices):
            if card.uuid == uuid:
                return card
    raise NVMLError(NVML_ERROR_NOT_FOUND)


def nvmlDeviceGetUUID(card):
    return card.uuid


def nvmlDeviceGetName(card):
    return card.name


def nvmlDeviceGetCudaComputeCapability(card):
    return card.capability


def nvmlDeviceGetComputeMode(card):
    return fake_card.setting("COMPUTE_MODE", 0)


def nvmlDeviceGetComputeRunningProcesses(card):
    sizes = dict.fromkeys(fake_card.tenants(), fake_card.TENANT_BYTES)
    for device in list(process.stack) if process.started else ():
        if process.devices[device].uuid == card.uuid:
            sizes[os.getpid()] = process.footprint(device)
    return [SimpleNamespace(pid=pid, usedGpuMemory=size) for pid, size in sizes.items()]


def nvmlDeviceGetMemoryInfo(card):
    used = sum(each.usedGpuMemory for each in nvmlDeviceGetComputeRunningProcesses(card))
    return SimpleNamespace(total=card.memory, used=used, free=card.memory - used)


def nvmlDeviceGetMigMode(card):
    return [int(bool(card.slices))] * 2


def nvmlDeviceGetMaxMigDeviceCount(card):
    return 7


def nvmlDeviceGetMigDeviceHandleByIndex(card, index):
    if index >= len(card.slices):
        raise NVMLError(NVML_ERROR_NOT_FOUND)
    return card.slices[index]


def nvmlDeviceGetGpuInstanceId(card):
    return int(card.uuid[5], 16) + 1


def nvmlDeviceGetComputeInstanceId(card):
    return 0
