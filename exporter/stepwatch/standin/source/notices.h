// How the stand-in says where it differs from a GPU.
#pragma once

// Names a call that is not implemented, on stderr and in the file `lacking`, and gives `error` back.
extern "C" int standin_lacks(const char* name, int error);

namespace standin {

// Tells the listener, once, that something was stood in for in a way that may change memory.
// Call it without the lock: the listener is Python.
void substituted(const char* what);

}  // namespace standin
