// NCCL. A rank posts when its stream reaches a call, and the call ends after the last rank's post.
// Small broadcasts, gathers and messages move their bytes. A reduction gives the rank's own input back.
#include <random>
#include <set>

#include "mailbox.h"

using namespace standin;

namespace standin {

constexpr double LATENCY_SECONDS = 20e-6, LINK_BYTES_PER_SECOND = 300e9;
constexpr int EVERYONE = -1, NOBODY = -2;
constexpr size_t PEERS_IN_A_NODE = 7;
constexpr int UNHANDLED_CUDA_ERROR = 1, FIRST_CUSTOM_REDUCTION = 5;

struct UniqueId {
  char text[128];
};

struct Communicator {
  std::string id;
  int rank, size;
  long splits = 0;
  std::map<int, long> calls_with = {};  // by peer, or EVERYONE
  std::map<int, long> sends_to = {};
  std::map<std::string, Mailbox*> opened = {};
  std::set<int> peers = {};

  // NCCL keeps buffers for each rank that it sends to or receives from directly.
  void connect(int peer) {
    Lock lock(state_mutex);
    if (peer != rank && peers.size() < PEERS_IN_A_NODE) counts.peers += peers.insert(peer).second;
  }

  Mailbox& mailbox(const std::string& name) {
    Mailbox*& found = opened[name];
    if (!found) found = Mailbox::open(id + "-" + name);
    return *found;
  }
};

struct Call {
  enum Kind { COLLECTIVE, SEND, RECEIVE } kind;
  Communicator* communicator;
  void* stream;
  int peer;    // the other end of a message, or EVERYONE
  int source;  // whose input becomes the output: a rank, NOBODY, or EVERYONE side by side
  const void* input;
  void* output;
  size_t part_bytes;   // of one rank's input
  size_t total_bytes;  // over the link
  long number = 0;

  long take_number() const {
    return (kind == SEND ? communicator->sends_to : communicator->calls_with)[peer]++;
  }
  bool involves(int rank) const { return peer == EVERYONE || rank == peer; }
  size_t moved_bytes() const { return part_bytes <= SMALL_BYTES ? part_bytes : 0; }

  // Messages from one rank to another have two mailboxes of their own, one for each end.
  Mailbox& mailbox(int rank, int other, bool sends) const {
    std::string end = kind == COLLECTIVE ? "" : (sends ? "to" : "from") + std::to_string(other);
    return communicator->mailbox(std::to_string(rank) + end);
  }
  Mailbox& own_mailbox() const { return mailbox(communicator->rank, peer, kind == SEND); }
  Mailbox& mailbox_of(int rank) const { return mailbox(rank, communicator->rank, kind != SEND); }

  char* destination_of(int rank) const {
    if (!moved_bytes() || !output) return nullptr;
    if (source == EVERYONE) return (char*)output + rank * part_bytes;
    return rank == source ? (char*)output : nullptr;
  }
};

// The calls of one group on one stream, which start and end together.
class Meeting {
 public:
  explicit Meeting(std::vector<Call> group) : calls(std::move(group)) {
    for (Call& call : calls) call.number = call.take_number();
  }

  double operator()(double start) {
    double latest = ALONE ? start : last_arrival(start), bytes = 0;
    if (latest == UNKNOWN) return UNKNOWN;
    for (Call& call : calls) {
      deliver(call);
      bytes += call.total_bytes;
    }
    return latest + (LATENCY_SECONDS + bytes / LINK_BYTES_PER_SECOND) * PACE;
  }

 private:
  double last_arrival(double start) {
    if (awaited.empty()) post_all(start);
    double latest = start;
    for (auto [mailbox, number] : awaited) {
      double arrival = mailbox->time_of(number);
      if (arrival == UNKNOWN) return UNKNOWN;
      latest = std::max(latest, arrival);
    }
    return latest;
  }

  void post_all(double start) {
    for (Call& call : calls) {
      size_t size = call.input ? call.moved_bytes() : 0;
      call.own_mailbox().post(call.number, start, call.input, size);
      for (int rank = 0; rank < call.communicator->size; rank++) {
        if (call.involves(rank)) awaited.emplace_back(&call.mailbox_of(rank), call.number);
      }
    }
  }

  static void deliver(const Call& call) {
    for (int rank = 0; rank < call.communicator->size; rank++) {
      char* destination = call.destination_of(rank);
      if (destination && !ALONE) call.mailbox_of(rank).read(call.number, destination, call.part_bytes);
      if (destination && ALONE && call.input) memmove(destination, call.input, call.part_bytes);
    }
  }

  std::vector<Call> calls;
  std::vector<std::pair<Mailbox*, long>> awaited;
};

static thread_local std::vector<Call> grouped_calls;
static thread_local int group_depth = 0;

// A device goes on while its host is busy or stuck, and its peers wait for its posts.
static void keep_advancing() {
  for (;; usleep(1000)) {
    Lock lock(state_mutex);
    advance();
  }
}

static int launch_group() {
  if (group_depth) return 0;
  static std::once_flag started;
  if (!ALONE) std::call_once(started, [] { std::thread(keep_advancing).detach(); });
  std::map<void*, std::vector<Call>> by_stream;
  for (Call& call : grouped_calls) by_stream[call.stream].push_back(call);
  grouped_calls.clear();
  Lock lock = enter_context();
  for (auto& [stream, calls] : by_stream) {
    counts.launches++;
    note(CALLS, &stream_of(stream));
    auto make = [group = std::move(calls)] { return Operation(Meeting(group)); };
    if (enqueue_node(lock, stream, std::move(make))) return UNHANDLED_CUDA_ERROR;
  }
  return 0;
}

static int add_call(Call call) {
  if (call.kind != Call::COLLECTIVE) call.communicator->connect(call.peer);
  grouped_calls.push_back(call);
  if (Lock lock(state_mutex); keeps_journal) note(CALL, &stream_of(call.stream));
  return launch_group();
}

static size_t bytes_of(size_t count, int type) {
  constexpr size_t sizes[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};  // in the order of ncclDataType_t
  return count * sizes[type];
}

}  // namespace standin

extern "C" {

SUCCEEDS(ncclCommAbort)
SUCCEEDS(ncclCommDestroy)
SUCCEEDS(ncclCommFinalize)
SUCCEEDS(ncclCommRegister)
SUCCEEDS(ncclCommDeregister)
SUCCEEDS(ncclRedOpDestroy)

int ncclGetUniqueId(UniqueId* id) {
  std::random_device random;
  *id = {};
  snprintf(id->text, sizeof id->text, "%08x%08x", random(), random());
  return 0;
}

int ncclCommInitRank(Communicator** made, int size, UniqueId id, int rank) {
  Lock lock(state_mutex);
  counts.communicators += size > 1;
  *made = new Communicator{id.text, rank, size};
  return 0;
}

int ncclCommInitRankConfig(Communicator** made, int size, UniqueId id, int rank) {
  return ncclCommInitRank(made, size, id, rank);
}

int ncclCommInitRankScalable(Communicator** made, int size, int rank, int, UniqueId* ids) {
  return ncclCommInitRank(made, size, ids[0], rank);
}

int ncclCommSplit(Communicator* parent, int color, int key, Communicator** made) {
  Lock lock(state_mutex);
  counts.communicators += color >= 0;
  long number = parent->splits++;
  std::string id = parent->id + "s" + std::to_string(number) + "c" + std::to_string(color);
  if (ALONE) {  // PyTorch's key is the new rank. Peers would tell the size, so it is the least that it can be.
    *made = color < 0 ? nullptr : new Communicator{id, key, key + 1};
    return 0;
  }
  auto mailbox_of = [&](int rank) { return &parent->mailbox("split" + std::to_string(rank)); };
  int mine[2] = {color, key}, theirs[2], rank = 0, size = 0;
  mailbox_of(parent->rank)->post(number, 0, mine, sizeof mine);
  for (int peer = 0; peer < parent->size; peer++) {
    Mailbox* mailbox = mailbox_of(peer);
    if (wait_until(lock, [&] { return mailbox->time_of(number); })) return UNHANDLED_CUDA_ERROR;
    mailbox->read(number, theirs, sizeof theirs);
    if (theirs[0] != color) continue;
    size++;
    if (std::pair(theirs[1], peer) < std::pair(key, parent->rank)) rank++;
  }
  *made = color < 0 ? nullptr : new Communicator{id, rank, size};
  return 0;
}

int ncclMemAlloc(void** pointer, size_t size) { return cudaMalloc(pointer, size) ? UNHANDLED_CUDA_ERROR : 0; }
int ncclMemFree(void* pointer) { return cudaFree(pointer) ? UNHANDLED_CUDA_ERROR : 0; }

int ncclCommCount(Communicator* communicator, int* size) {
  *size = communicator->size;
  return 0;
}

int ncclCommUserRank(Communicator* communicator, int* rank) {
  *rank = communicator->rank;
  return 0;
}

int ncclCommGetAsyncError(Communicator*, int* error) {
  *error = 0;
  return 0;
}

int ncclRedOpCreatePreMulSum(int* reduction) {
  *reduction = FIRST_CUSTOM_REDUCTION;
  return 0;
}

int ncclGroupStart() {
  group_depth++;
  return 0;
}

int ncclGroupEnd() {
  group_depth--;
  return launch_group();
}

int ncclBroadcast(void* input, void* output, size_t count, int type, int root, Communicator* communicator,
                  void* stream) {
  size_t bytes = bytes_of(count, type);
  return add_call({Call::COLLECTIVE, communicator, stream, EVERYONE, root, input, output, bytes, bytes});
}

int ncclBcast(void* buffer, size_t count, int type, int root, Communicator* communicator, void* stream) {
  return ncclBroadcast(buffer, buffer, count, type, root, communicator, stream);
}

int ncclAllReduce(void* input, void* output, size_t count, int type, int, Communicator* communicator,
                  void* stream) {
  return ncclBroadcast(input, output, count, type, communicator->rank, communicator, stream);
}

int ncclReduce(void* input, void* output, size_t count, int type, int reduction, int,
               Communicator* communicator, void* stream) {
  return ncclAllReduce(input, output, count, type, reduction, communicator, stream);
}

int ncclAlltoAll(void* input, void* output, size_t count, int type, Communicator* communicator,
                 void* stream) {
  for (int peer = 0; peer < communicator->size; peer++) communicator->connect(peer);
  return ncclAllReduce(input, output, count * communicator->size, type, 0, communicator, stream);
}

int ncclAllGather(void* input, void* output, size_t count, int type, Communicator* communicator,
                  void* stream) {
  size_t part = bytes_of(count, type), total = part * communicator->size;
  return add_call({Call::COLLECTIVE, communicator, stream, EVERYONE, EVERYONE, input, output, part, total});
}

int ncclGather(void* input, void* output, size_t count, int type, int root, Communicator* communicator,
               void* stream) {
  return ncclAllGather(input, root == communicator->rank ? output : nullptr, count, type, communicator, stream);
}

int ncclReduceScatter(void*, void*, size_t count, int type, int, Communicator* communicator, void* stream) {
  size_t total = bytes_of(count, type) * communicator->size;
  return add_call({Call::COLLECTIVE, communicator, stream, EVERYONE, NOBODY, nullptr, nullptr, total, total});
}

int ncclSend(void* input, size_t count, int type, int peer, Communicator* communicator, void* stream) {
  size_t bytes = bytes_of(count, type);
  return add_call({Call::SEND, communicator, stream, peer, NOBODY, input, nullptr, bytes, bytes});
}

int ncclRecv(void* output, size_t count, int type, int peer, Communicator* communicator, void* stream) {
  size_t bytes = bytes_of(count, type);
  return add_call({Call::RECEIVE, communicator, stream, peer, peer, nullptr, output, bytes, bytes});
}
}
