// `assert` in a file of device code. As in C, each inclusion looks at NDEBUG anew.
#if defined(NDEBUG)
#undef assert
#define assert(holds) ((void)0)
#elif defined(__HIP__)
#undef assert
#define assert(holds) ((holds) ? (void)0 : __builtin_trap())
#endif
