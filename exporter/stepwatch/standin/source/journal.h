// What the host asks of the device, in order, from which a rehearsal works out its time.
#pragma once

#include <vector>

namespace standin {

// rehearsal/inside/journal.py has the same list.
enum Entry { ENTER, LEAVE, LAUNCH, RECORD, WAIT, SYNC_STREAM, SYNC_EVENT, SYNC_DEVICE, CALL, CALLS, CAPTURE, CAPTURED, REPLAY };

constexpr size_t MOST_ENTRIES = 1 << 23;
inline bool keeps_journal = false;
inline auto& journal = *new std::vector<long>;  // three numbers for each entry

// Called with the lock held.
inline void note(Entry entry, const void* stream = nullptr, const void* subject = nullptr) {
  if (keeps_journal && journal.size() < 3 * MOST_ENTRIES) journal.insert(journal.end(), {entry, (long)stream, (long)subject});
}

}  // namespace standin
