// What the bundled libraries need of libstdc++ beyond the one of GCC 12. tools/bundle.py builds it.

#include <exception>
#include <ios>
#include <string>

// Before GCC 13 each library made sure of std::cerr with an object of its own.
static const std::ios_base::Init streams;
extern "C" void _ZSt21ios_base_library_initv() {}

extern "C" void* __cxa_begin_catch(void* exception) noexcept;
extern "C" [[noreturn]] void __cxa_call_terminate(void* exception) noexcept {
  if (exception != nullptr) __cxa_begin_catch(exception);
  std::terminate();
}

template void std::string::_M_replace_cold(char*, size_t, const char*, size_t, size_t);
