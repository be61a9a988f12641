/* CUDA's built-in names, for a C compiler. It includes nothing, which keeps a build short. */

typedef struct { unsigned x, y, z; } dim3;
typedef struct { unsigned x, y; } uint2;
typedef struct { unsigned x, y, z, w; } uint4;
typedef struct { float x, y; } float2;
typedef struct { double x, y; } double2;
extern dim3 threadIdx, blockIdx, blockDim;
void *device_access(const void *address, unsigned long size);
void device_barrier(int which);
unsigned device_shuffle(unsigned mask, unsigned value, int lane, int which);
unsigned device_add(unsigned *address, unsigned term);
double hypot(double a, double b) __asm__("device_hypot");
double erfinv(double x);
void sincospi(double x, double *sine, double *cosine);

#define erfinvf(x) ((float)erfinv(x))

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __shared__ static
#define __syncthreads() device_barrier(__COUNTER__)
#define LANE ((int)threadIdx.x % 32)
#define __shfl_sync(mask, value, lane) device_shuffle(mask, value, lane, __COUNTER__)
#define __shfl_xor_sync(mask, value, bits) __shfl_sync(mask, value, LANE ^ (bits))
#define __shfl_up_sync(mask, value, by) __shfl_sync(mask, value, LANE < (by) ? LANE : LANE - (by))
#define atomicAdd(address, term) device_add(_Generic(address, unsigned *: address), term)
#define tc_prefetch(address) __ldg(address)
#define __longlong_as_double(bits) (((union { long long whole; double real; }){bits}).real)
#define __ldg(p) (*(__typeof__(p))device_access(p, sizeof *(p)))
#define __ldcg __ldg
#define __stcs(p, value) (__ldg(p) = (value))
#define memcpy __builtin_memcpy
