// The state of an emulated launch, and instructions as the decoder lowers them.
// `Operand`, `Step`, `Use` and `Instruction` are packed by steps.py; `Launch` is that of native.py.
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;

// With copies that no store in the loop can change, so that it is vectorised.
#define EACH_LANE(wave) for (u64 lane = 0, end_ = (wave).size; lane < end_; ++lane)
#define EACH_ACTIVE_LANE(wave) if (const u64 active_ = (wave).active) EACH_LANE(wave) if (active_ >> lane & 1)

constexpr u32 LANES = 64, MAX_WAVES = 32;
// One numbering for all registers: scalars, then VGPRs, AGPRs and the decoder's temporaries.
constexpr u32 M0 = 124, NULL_REGISTER = 125, EXEC = 126, SCC = 253;
constexpr u32 FIRST_VGPR = 256, FIRST_AGPR = 512, LANE_ID = 768, REGISTERS = 784;
// What registers, LDS and private memory start as: a NaN in every floating-point type.
constexpr u8 POISON = 0xff;
// The upper halves of flat addresses in LDS and in private memory.
constexpr u32 SHARED_APERTURE = 0x10000, PRIVATE_APERTURE = 0x20000;

struct Operand {
  enum Kind : u8 { NONE, SCALAR, VECTOR, INTEGER, FLOAT, LITERAL };
  enum Flag : u8 { NEGATE = 1, ABSOLUTE = 2, SIGN_EXTEND = 4, PRESERVE = 8, KEEPS_UPPER_HALF = 16 };
  u64 value;  // of a constant; a FLOAT is a double
  u16 index;
  Kind kind;
  u8 count, shift, bits, flags, unused;  // `bits` from `shift` on, if not the whole register
};

struct Wave;
struct Step;
typedef void (*Handler)(Wave &, const Step &);

// An instruction is one or a few of these.
struct Step {
  Handler run;
  Operand to[2], from[5];
  i32 settings[6];
  u8 clamps, output_scale, obeys_gather, unused[5];
  u8 lanes[LANES];  // where a gather takes each lane's value from, or the order in which LDS serves them
};

// Registers that an instruction touches, for the checks. The last three index `Launch::waits`.
struct Use {
  enum Kind : u8 { READ, WRITE, LOAD, HOLD };  // one that is held is still being read afterwards
  u16 first, count;
  Kind kind;
  u8 role, role_if_same, producer;  // the second, if one instruction wrote just these registers
};

enum Counter : u8 { VECTOR_MEMORY = 1, LDS_MEMORY = 2, SCALAR_MEMORY = 4 };

struct Instruction {
  u8 size, step_count, use_count, counters;
  u16 wait_states, vgprs, agprs, unused[3];  // the registers that the kernel must have asked for
  const Use *uses() const { return (const Use *)(this + 1); }
  const Step *steps() const { return (const Step *)(uses() + use_count); }
};

struct Region { u64 start, size; u8 *memory; u64 is_writable; };

// As in faults.py.
enum Status : u64 {
  DONE, PAUSED, UNDECODED, GLOBAL_BOUNDS, READ_ONLY, LDS_BOUNDS, PRIVATE_BOUNDS, REGISTER_BOUNDS,
  CODE_BOUNDS, RACE, LOAD_PENDING, LDS_PENDING, HAZARD, TIMEOUT, UNSUPPORTED, TRAP
};

struct Launch {
  const Region *regions;
  u64 region_count, code_start, code_words, entry;
  const Instruction *const *instructions;  // these three have an element for each word of code
  u64 *executions, *conflicts;
  const u8 (*waits)[32];  // the wait states between a producer and a role
  u64 grid[3], block[3];
  u64 group_registers[4];  // for the workgroup's three coordinates and for its size, if enabled
  u64 wave_size, lds_bytes, private_bytes, vgprs, agprs, lds_banks, mode, id_axes, packs_ids, is_rdna;
  u64 checks, limit;
  u32 scalars[128];  // as every wave starts
  u64 status, pc, group, wave, lane, details[3];
  u64 bytes_moved[3][2];  // in global memory, LDS and private memory: read and written
};

struct Record { u64 time; u32 pc; u16 first; u8 count, producer; };
struct Pending { u32 vector, lds, scalar, pc; };  // the load's position in each of the queues, or 0
struct Queue { u32 issued, retired; };
struct LdsLoad { u32 position, address, step, bytes; u64 lanes; };
struct Group;

struct Wave {
  enum State { RUNNING, AT_BARRIER, ENDED } state;
  Group *group;
  Launch *launch;
  u32 index, size, mode, index_mode, index_offset;
  u64 pc, next_pc, clock, active, gathered;
  u8 *private_memory, counters;
  Queue vector_queue, lds_queue, scalar_queue;
  u32 lds_load_count;
  LdsLoad lds_loads[64];
  u32 s[FIRST_VGPR];
  Pending pending[LANE_ID];
  Record written[LANE_ID], held[LANE_ID];
  u32 vectors[REGISTERS - FIRST_VGPR][LANES];

  u32 *v(u32 index) { return vectors[index - FIRST_VGPR]; }
  u64 exec() const { return size == 32 ? s[EXEC] : s[EXEC] | (u64)s[EXEC + 1] << 32; }

  // Only the first fault is kept. The instruction goes on harmlessly, and then the launch stops.
  void fault(Status status, i32 lane = -1, u64 a = 0, u64 b = 0, u64 c = 0) {
    if (launch->status != DONE) return;
    launch->status = status, launch->pc = pc, launch->wave = index;
    launch->lane = lane >= 0 ? lane : exec() ? __builtin_ctzll(exec()) : 0;
    launch->details[0] = a, launch->details[1] = b, launch->details[2] = c;
  }
};

// Which waves have touched a byte of LDS since the last barrier.
struct Shadow { u32 epoch, readers, writers, updaters, read_pc, write_pc, is_loading; };

struct Group {
  u8 *lds;
  Shadow *shadow;
  const Region *last_region;
  u32 epoch, wave_count, is_started;
  u64 executed;
  Wave waves[];
};

// The table of operations, which the decoder looks up by name.
struct Operation { const char *stem, *suffix; Handler run; };
static Operation operations[1024];
static u32 operation_count;

static void define(const char *stem, const char *suffix, Handler run) {
  operations[operation_count++] = {stem, suffix, run};
}
