// HIP's shuffles, votes and matches, which take no mask, on NVIDIA.
#pragma once

#define __shfl(...) __shfl_sync(__activemask(), __VA_ARGS__)
#define __shfl_up(...) __shfl_up_sync(__activemask(), __VA_ARGS__)
#define __shfl_down(...) __shfl_down_sync(__activemask(), __VA_ARGS__)
#define __shfl_xor(...) __shfl_xor_sync(__activemask(), __VA_ARGS__)
#define __ballot(holds) __ballot_sync(__activemask(), holds)
#define __any(holds) __any_sync(__activemask(), holds)
#define __all(holds) __all_sync(__activemask(), holds)
#define __match_any(...) __match_any_sync(__activemask(), __VA_ARGS__)
#define __match_all(...) __match_all_sync(__activemask(), __VA_ARGS__)
