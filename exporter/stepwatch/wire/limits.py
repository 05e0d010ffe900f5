"""The wire format's version and bounds."""

VERSION = 1
MAX_LINE_BYTES = 256 * 1024
MAX_NESTING = 32
MAX_LABEL_LENGTH = 128
MAX_MESSAGE_LENGTH = 1024  # of an error's text
MAX_PHASE_NAMES = 24
MAX_OPERATION_NAMES = 24
MAX_GROUPS = 32
MAX_MODEL_CONFIG_BYTES = 64 * 1024
MAX_SECONDS = 1e9
MAX_AMOUNT = 1e24
MAX_RANK = 2**24
MAX_TRIALS = 100  # of a sweep, with figures of their own
WARM_UP_STEPS = 5  # of an attempt: the recorder keeps them apart, and the engine leaves them out
MAX_FRAMES = 32  # of a stack
MAX_PATH_LENGTH = 256
MAX_WORKER_STACKS = 4
MAX_CALLS = 6  # of a group
MAX_MEMBER_RANGES = 16
MAX_LINKS = 32
MAX_SAMPLES, MAX_SAMPLED_FRAMES = 12, 4  # of a profile, and of each of its stacks
STANDSTILL_SECONDS = 1.5  # after which a heartbeat says where its rank stands, and the engine keeps that
GRACE_SECONDS = 600.0  # after a SIGTERM, in which a SIGKILL is put down to the scheduler
REAPING_SECONDS = 2.0  # that a dead process may wait for its parent, before its status counts as unknown
ENDED_BY_POOL = "Pool.terminate"  # the `signal` of a bye, when multiprocessing has ended its worker
ENDED_BY_RAY = "ray.kill"  # the `signal` of a bye, when Ray has ended its worker on purpose
