"""Calls the stand-in through ctypes, with no PyTorch, and prints what the named probe saw."""

import ctypes
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_double, c_float, c_int, c_size_t, c_void_p

cuda = ctypes.CDLL("libcuda.so.1")
MODES = {"global": 0, "thread_local": 1, "relaxed": 2}
COUNTS = (
    "synchronisations",
    "streams_used",
    "allocations",
    "host_allocations",
    "launches",
    "copies",
    "contexts",
)
TO_HOST, BYTE, NON_BLOCKING = 2, 1, 1
MAJOR, MINOR, MULTIPROCESSORS = 75, 76, 16


class UniqueId(ctypes.Structure):
    _fields_ = (("text", ctypes.c_char * 128),)


def made_by(function, *arguments):
    handle = c_void_p()
    assert function(byref(handle), *arguments) == 0
    return handle


def recorded_event(stream=None):
    event = made_by(cuda.cudaEventCreate)
    assert cuda.cudaEventRecord(event, stream) == 0
    return event


def seconds_between(first, second):
    milliseconds = c_float()
    assert cuda.cudaEventElapsedTime(byref(milliseconds), first, second) == 0
    return milliseconds.value / 1e3


def on_another_thread(function):
    with ThreadPoolExecutor() as pool:
        return pool.submit(function).result()


def counts():
    """What each call adds to the counts."""
    stream, device, pinned, event = c_void_p(), c_void_p(), c_void_p(), c_void_p()
    pageable, size = ctypes.create_string_buffer(8), c_size_t(8)
    calls = {
        "set device": lambda: cuda.cudaSetDevice(1),
        "make stream": lambda: cuda.cudaStreamCreate(byref(stream)),
        "make event": lambda: cuda.cudaEventCreate(byref(event)),
        "allocate": lambda: cuda.cudaMalloc(byref(device), size),
        "pin": lambda: cuda.cudaHostAlloc(byref(pinned), size, 0),
        "launch": lambda: cuda.cuLaunchKernel(None, *[1] * 7, None),
        "record": lambda: cuda.cudaEventRecord(event, stream),
        "copy to pinned": lambda: cuda.cudaMemcpyAsync(pinned, device, size, TO_HOST, stream),
        "copy to pageable": lambda: cuda.cudaMemcpyAsync(pageable, device, size, TO_HOST, stream),
        "wait for event": lambda: cuda.cudaEventSynchronize(event),
        "wait for stream": lambda: cuda.cudaStreamSynchronize(stream),
        "wait for device": cuda.cudaDeviceSynchronize,
        "query": lambda: cuda.cudaEventQuery(event),
        "query in a new thread": lambda: on_another_thread(lambda: cuda.cudaEventQuery(event)),
    }
    added = {}
    for name, call in calls.items():
        before = {what: cuda.standin_count(what.encode()) for what in COUNTS}
        assert call() == 0, name
        changes = {what: cuda.standin_count(what.encode()) - count for what, count in before.items()}
        added[name] = {what: change for what, change in changes.items() if change}
    return added


def capture(capture_mode, thread_mode, call):
    """The errors of another thread's call during a capture, and of ending that capture."""
    stream, earlier = made_by(cuda.cudaStreamCreateWithFlags, NON_BLOCKING), recorded_event()
    assert cuda.cudaStreamBeginCapture(stream, MODES[capture_mode]) == 0
    captured = recorded_event(stream)
    calls = {
        "query_event": lambda: cuda.cudaEventQuery(earlier),
        "wait_for_event": lambda: cuda.cudaEventSynchronize(earlier),
        "query_stream": lambda: cuda.cudaStreamQuery(None),
        "pin": lambda: cuda.cudaHostAlloc(byref(c_void_p()), c_size_t(8), 0),
        "query_captured_event": lambda: cuda.cudaEventQuery(captured),
    }

    def meddle():
        cuda.cudaThreadExchangeStreamCaptureMode(byref(c_int(MODES[thread_mode])))
        return calls[call]()

    return [on_another_thread(meddle), cuda.cudaStreamEndCapture(stream, byref(c_void_p()))]


def legacy_stream(flags):
    """For each use of it during a relaxed capture: its error, and that of ending the capture."""
    stream, event, seen = made_by(cuda.cudaStreamCreateWithFlags, int(flags)), recorded_event(), {}
    calls = {
        "ask": lambda: cuda.cudaStreamIsCapturing(None, byref(c_int())),
        "ask the driver": lambda: cuda.cuStreamIsCapturing(None, byref(c_int())),
        "query": lambda: cuda.cudaStreamQuery(None),
        "record": lambda: cuda.cudaEventRecord(event, None),
        "wait": lambda: cuda.cudaStreamWaitEvent(None, event, 0),
    }
    for name, call in calls.items():
        assert cuda.cudaStreamBeginCapture(stream, MODES["relaxed"]) == 0
        seen[name] = [call(), cuda.cudaStreamEndCapture(stream, byref(c_void_p()))]
    return seen


def forks():
    """The errors in a child that is forked before the first use of CUDA, and in one forked after it."""

    def in_child(call):
        if not (child := os.fork()):
            os._exit(call())
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

    before, event = in_child(lambda: cuda.cudaSetDevice(0)), recorded_event()
    calls = [
        lambda: cuda.cudaGetDevice(byref(c_int())),
        lambda: cuda.cudaEventQuery(event),
        lambda: cuda.cudaEventRecord(event, None),
        lambda: cuda.cudaEventDestroy(event),
        lambda: cuda.cudaMalloc(byref(c_void_p()), c_size_t(8)),
        lambda: cuda.cudaFreeHost(None),
    ]
    return [before, sorted(set(map(in_child, calls))), cuda.cudaEventQuery(event)]


def running_ahead():
    cuda.standin_work(None, c_double(3600))
    event = recorded_event()
    busy = cuda.cudaEventQuery(event)
    cuda.standin_break(700)
    return [busy, cuda.cudaEventQuery(event), cuda.cudaDeviceSynchronize()]


def card():
    properties, value = ctypes.create_string_buffer(4096), c_int()
    cuda.cudaGetDeviceProperties(properties, 0)
    described = [properties.value.decode()]
    for attribute in (MAJOR, MINOR, MULTIPROCESSORS):
        cuda.cuDeviceGetAttribute(byref(value), attribute, 0)
        described.append(value.value)
    return described


def overdraw(during_capture=False):
    """Asks for 600 bytes four times, and frees them, on a card of which 100 are held outside."""
    cuda.standin_set_outside_bytes(ctypes.c_long(100))
    if during_capture:
        cuda.cudaStreamBeginCapture(made_by(cuda.cudaStreamCreate), MODES["relaxed"])
    pointers = [c_void_p() for _ in range(4)]
    errors = [cuda.cudaMalloc(byref(pointer), c_size_t(600)) for pointer in pointers]
    for pointer in pointers:
        cuda.cudaFree(pointer)
    return [errors, cuda.standin_count(b"overdraft_bytes")]


def lacks():
    """One call each of the runtime, the driver by name and by look-up, cuBLAS, cuSPARSE and NCCL."""
    found = c_void_p()
    cuda.cudaGetDriverEntryPointByVersion(b"cuMulticastCreate", byref(found), 12000, 0, None)
    calls = [cuda.cudaIpcGetMemHandle, cuda.cuMemAllocPitch_v2, ctypes.CFUNCTYPE(c_int)(found.value)]
    calls += [cuda.cublasZher2k_v2, cuda.cusparseCreate, cuda.ncclCommShrink]
    return [call() for call in calls * 2]


def nvml():
    library, count, card = ctypes.CDLL("libnvidia-ml.so.1"), c_int(), c_void_p()
    name, memory = ctypes.create_string_buffer(96), (c_size_t * 3)()
    cuda.standin_set_outside_bytes(ctypes.c_long(100))
    cuda.cudaMalloc(byref(c_void_p()), c_size_t(600))
    library.nvmlDeviceGetCount_v2(byref(count))
    library.nvmlDeviceGetHandleByIndex_v2(0, byref(card))
    library.nvmlDeviceGetName(card, name, len(name))
    library.nvmlDeviceGetMemoryInfo(card, memory)
    return [count.value, name.value.decode(), *memory]


def opening(*paths):
    def error_of(path):
        try:
            os.close(os.open(path, os.O_RDONLY))
        except OSError as error:
            return error.errno

    return list(map(error_of, paths))


def split():
    parent, child, rank = c_void_p(), c_void_p(), c_int()
    cuda.ncclCommInitRank(byref(parent), 64, UniqueId(b"test"), 11)
    cuda.ncclCommSplit(parent, 1, 3, byref(child), None)
    cuda.ncclCommUserRank(child, byref(rank))
    return rank.value


def two_ranks(rank):
    """Rank 1's stream comes a second late to a gather, and then sends rank 0 a message."""
    rank, communicator = int(rank), c_void_p()
    cuda.ncclCommInitRank(byref(communicator), 2, UniqueId(b"test"), rank)
    mine, both, message = (ctypes.create_string_buffer(text) for text in (b"ab"[rank:], b"..", b"."))
    cuda.ncclAllGather(mine, both, c_size_t(1), BYTE, communicator, None)  # so that both start together
    start = recorded_event()
    cuda.standin_work(None, c_double(rank))
    cuda.ncclAllGather(mine, both, c_size_t(1), BYTE, communicator, None)
    end = recorded_event()
    (cuda.ncclSend if rank else cuda.ncclRecv)(
        mine if rank else message, c_size_t(1), BYTE, 1 - rank, communicator, None
    )
    cuda.cudaDeviceSynchronize()
    return {
        "gathered": both.value.decode(),
        "message": message.value.decode(),
        "seconds": seconds_between(start, end),
    }


print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
