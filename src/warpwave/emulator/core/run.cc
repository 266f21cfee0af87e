// Runs a launch: workgroups one after another, and the waves of a workgroup round-robin.
#include "cross_lane.h"
#include "floats.h"
#include "memory.h"
#include "scalar.h"
#include "small_floats.h"

// A wave that waits for another in a loop must let it run.
constexpr u32 TURN = 4096;
// The number of instructions after which Python gets to notice a Ctrl-C.
constexpr u64 PAUSE_EVERY = 1 << 19;

static u64 threads_of(const Launch &launch) { return launch.block[0] * launch.block[1] * launch.block[2]; }
static u64 waves_of(const Launch &launch) { return (threads_of(launch) + launch.wave_size - 1) / launch.wave_size; }
static u64 private_bytes_of(const Launch &launch) { return waves_of(launch) * launch.wave_size * launch.private_bytes; }

static void start_wave(Wave &w, Launch &launch) {
  w.launch = &launch, w.size = launch.wave_size, w.pc = launch.entry;
  set_mode(w, launch.mode);
  __builtin_memcpy(w.s, launch.scalars, sizeof launch.scalars);
  w.s[NULL_REGISTER] = 0, w.s[SCC] = POISON & 1;
  __builtin_memset(w.v(FIRST_VGPR), POISON, 4 * LANES * launch.vgprs);
  __builtin_memset(w.v(FIRST_AGPR), POISON, 4 * LANES * launch.agprs);
  u64 exec = 0, rest = launch.group;
  for (u32 axis = 0; axis < 3; rest /= launch.grid[axis++])
    if (launch.group_registers[axis] < M0) w.s[launch.group_registers[axis]] = rest % launch.grid[axis];
  if (launch.group_registers[3] < M0) w.s[launch.group_registers[3]] = (w.index == 0) << 31 | w.index << 20 | waves_of(launch);
  EACH_LANE(w) {
    const u32 thread = w.index * w.size + lane, row = thread / launch.block[0];
    const u32 ids[] = {thread % (u32)launch.block[0], row % (u32)launch.block[1], row / (u32)launch.block[1]};
    w.v(FIRST_VGPR)[lane] = ids[0];
    for (u32 axis = 1; axis < launch.id_axes; ++axis) {
      if (launch.packs_ids) w.v(FIRST_VGPR)[lane] |= ids[axis] << 10 * axis;
      else w.v(FIRST_VGPR + axis)[lane] = ids[axis];
    }
    w.v(LANE_ID)[lane] = lane;
    exec |= (u64)(thread < threads_of(launch)) << lane;
  }
  w.s[EXEC] = exec, w.s[EXEC + 1] = exec >> 32;
}

static void start_group(Group &group, Launch &launch) {
  group.wave_count = waves_of(launch), group.executed = 0, group.is_started = true, ++group.epoch;
  group.shadow = (Shadow *)(group.waves + group.wave_count);
  group.lds = (u8 *)(group.shadow + launch.lds_bytes);
  __builtin_memset(group.lds, POISON, launch.lds_bytes + private_bytes_of(launch));
  for (u32 index = 0; index < group.wave_count; ++index) {
    Wave &w = group.waves[index];
    __builtin_memset(&w, 0, __builtin_offsetof(Wave, vectors));
    w.group = &group, w.index = index;
    w.private_memory = group.lds + launch.lds_bytes + index * launch.wave_size * launch.private_bytes;
    start_wave(w, launch);
  }
}

// The mode has a bit for each of three sources and the result, and then one for scalar registers.
static void run_indexed(Wave &w, Step step) {
  Operand *operands[] = {step.from, step.from + 1, step.from + 2, step.to};
  const bool is_scalar = w.index_mode >> 4;
  for (u32 i = 0; i < 4; ++i) {
    Operand &o = *operands[i];
    if (!(w.index_mode >> i & 1) || o.kind != (is_scalar ? Operand::SCALAR : Operand::VECTOR)) continue;
    // As on hardware, a result beyond the registers is dropped, and such a source is the first one.
    const bool is_inside = (u64)o.index + w.index_offset + o.count <= (is_scalar ? M0 : FIRST_VGPR + w.launch->vgprs);
    if (!is_inside && i == 3) return;
    o.index = is_inside ? o.index + w.index_offset : is_scalar ? 0 : FIRST_VGPR;
  }
  step.run(w, step);
}

static void execute(Wave &w, const Instruction &instruction) {
  Launch &launch = *w.launch;
  if (instruction.vgprs > launch.vgprs || instruction.agprs > launch.agprs) return w.fault(REGISTER_BOUNDS);
  if (launch.checks) check_registers(w, instruction);
  w.next_pc = w.pc + instruction.size, w.counters = instruction.counters;
  const u64 exec = w.exec();
  for (u32 i = 0; i < instruction.step_count && launch.status == DONE; ++i) {
    const Step &step = instruction.steps()[i];
    w.active = step.obeys_gather ? exec & w.gathered : exec;
    if (w.index_mode) run_indexed(w, step);
    else step.run(w, step);
  }
  if (launch.checks) note_registers(w, instruction);
  ++launch.executions[w.pc / 4];
  if (w.next_pc % 4 || w.next_pc / 4 >= launch.code_words) w.fault(CODE_BOUNDS, -1, w.next_pc);
  w.pc = w.next_pc;
}

// Returns how many instructions it ran.
static u32 take_turn(Wave &w) {
  Launch &launch = *w.launch;
  u32 count = 0;
  for (; count < TURN && w.state == Wave::RUNNING && launch.status == DONE; ++count) {
    const Instruction *instruction = launch.instructions[w.pc / 4];
    if (!instruction) w.fault(UNDECODED);
    else if (++w.group->executed > launch.limit) w.fault(TIMEOUT);
    else execute(w, *instruction);
  }
  return count;
}

// A barrier is complete when every wave has reached it or ended.
static void pass_barrier_or_finish(Group &group, Launch &launch) {
  u32 waiting = 0;
  for (u32 index = 0; index < group.wave_count; ++index) {
    if (group.waves[index].state == Wave::RUNNING) return;
    waiting += group.waves[index].state == Wave::AT_BARRIER;
  }
  for (u32 index = 0; index < group.wave_count; ++index)
    if (group.waves[index].state == Wave::AT_BARRIER) group.waves[index].state = Wave::RUNNING;
  ++group.epoch;
  if (!waiting) group.is_started = false, ++launch.group;
}

extern "C" u64 workspace_bytes(const Launch *launch) {
  return sizeof(Group) + waves_of(*launch) * sizeof(Wave) + launch->lds_bytes * (sizeof(Shadow) + 1) + private_bytes_of(*launch);
}

// The workspace starts as zeros. After PAUSED and UNDECODED, the next call goes on.
extern "C" void run(Launch *launch, Group *group) {
  launch->status = DONE;
  for (u64 executed = 0; launch->group < launch->grid[0] * launch->grid[1] * launch->grid[2];) {
    if (!group->is_started) start_group(*group, *launch), executed += 64;
    for (u32 index = 0; index < group->wave_count; ++index) executed += take_turn(group->waves[index]);
    if (launch->status == TIMEOUT) for (u32 index = 0; index < group->wave_count; ++index)
      if (const Wave &w = group->waves[index]; w.state == Wave::AT_BARRIER) ++launch->details[0], launch->details[1] = w.pc - 4;
    if (launch->status != DONE) return;
    pass_barrier_or_finish(*group, *launch);
    if (executed > PAUSE_EVERY) return (void)(launch->status = PAUSED);
  }
}

// The table ends with a null stem.
extern "C" const Operation *all_operations() {
  if (!operation_count) {
    define_scalar_operations(), define_integer_operations(), define_float_operations();
    define_small_float_operations(), define_cross_lane_operations(), define_memory_operations();
  }
  return operations;
}
