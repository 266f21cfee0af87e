// What hardware does not check: races in LDS, loads that nothing waited for, and wait states.
#pragma once
#include "numbers.h"

enum Access { READS, WRITES, UPDATES };

// Two waves race if no barrier lies between their accesses, unless both read, both are atomic, or
// both write the same. `written` has the bytes of a write.
static void check_lds(Wave &w, u32 lane, u32 address, u32 bytes, Access access, const u8 *written = nullptr) {
  Group &group = *w.group;
  const u32 own = 1u << w.index;
  for (u32 at = address; at < address + bytes; ++at) {
    Shadow &byte = group.shadow[at];
    if (byte.epoch != group.epoch) byte.epoch = group.epoch, byte.readers = byte.writers = byte.updaters = 0;
    if (byte.is_loading && access != WRITES) w.fault(LDS_PENDING, lane, at, byte.write_pc);
    const bool repeats = written && written[at - address] == group.lds[at];
    const u32 changers = ((repeats ? 0 : byte.writers) | (access == UPDATES ? 0 : byte.updaters)) & ~own;
    const u32 readers = access == READS ? 0 : byte.readers & ~own;
    if (changers | readers)
      w.fault(RACE, lane, at, changers ? byte.write_pc : byte.read_pc, __builtin_ctz(changers ? changers : readers));
    (access == READS ? byte.readers : access == WRITES ? byte.writers : byte.updaters) |= own;
    (access == READS ? byte.read_pc : byte.write_pc) = w.pc;
  }
}

// A load into LDS writes at some time up to the wait for it, so it counts at both ends.
static void mark_lds_load(Wave &w, const LdsLoad &load, bool is_loading) {
  EACH_LANE(w) if (load.lanes >> lane & 1) {
    const u32 address = load.address + lane * load.step;
    if (!is_loading) check_lds(w, lane, address, load.bytes, WRITES, w.group->lds + address);
    for (u32 at = address; at < address + load.bytes; ++at) w.group->shadow[at].is_loading = is_loading;
  }
}

// Until at most so many are under way. Scalar loads return in any order, so only 0 covers them.
static void wait_for(Wave &w, u32 vector_count, u32 lds_count) {
  const auto retire = [](Queue &queue, u32 count) { queue.retired = most(queue.retired, queue.issued - least(count, queue.issued)); };
  retire(w.vector_queue, vector_count), retire(w.lds_queue, lds_count);
  if (lds_count == 0) retire(w.scalar_queue, 0);
  u32 kept = 0;
  for (u32 i = 0; i < w.lds_load_count; ++i) {
    if (w.lds_loads[i].position > w.vector_queue.retired) w.lds_loads[kept++] = w.lds_loads[i];
    else mark_lds_load(w, w.lds_loads[i], false);
  }
  w.lds_load_count = kept;
}

static void check_distance(Wave &w, const Use &use, u32 index, const Record &earlier) {
  const bool is_same = earlier.first == use.first && earlier.count == use.count;
  const u64 needed = w.launch->waits[earlier.producer][is_same ? use.role_if_same : use.role];
  if (w.clock - earlier.time < needed) w.fault(HAZARD, -1, index, earlier.pc, needed << 32 | (w.clock - earlier.time));
}

static void check_registers(Wave &w, const Instruction &instruction) {
  for (u32 i = 0; i < instruction.use_count; ++i) {
    const Use &use = instruction.uses()[i];
    // A load may follow another into the same register if the two return in order.
    const u8 in_order = use.kind == Use::LOAD ? instruction.counters : 0;
    for (u32 index = use.first; index < use.first + use.count; ++index) {
      const Pending &load = w.pending[index];
      if ((load.vector > w.vector_queue.retired && in_order != VECTOR_MEMORY) ||
          (load.lds > w.lds_queue.retired && in_order != LDS_MEMORY) || load.scalar > w.scalar_queue.retired)
        w.fault(LOAD_PENDING, -1, index, load.pc);
      check_distance(w, use, index, w.written[index]);
      if (use.kind == Use::WRITE) check_distance(w, use, index, w.held[index]);
    }
  }
}

static void note_registers(Wave &w, const Instruction &instruction) {
  w.clock += instruction.wait_states;
  const auto position = [&](Queue &queue, Counter counter) { return w.counters & counter ? ++queue.issued : 0; };
  const Pending load = {position(w.vector_queue, VECTOR_MEMORY), position(w.lds_queue, LDS_MEMORY),
                        position(w.scalar_queue, SCALAR_MEMORY), (u32)w.pc};
  // A full counter holds the next instruction back, and compilers count on that.
  if (w.counters) wait_for(w, 63, w.launch->is_rdna ? 63 : 15);
  for (u32 i = 0; i < instruction.use_count; ++i) {
    const Use &use = instruction.uses()[i];
    const Record record = {w.clock, (u32)w.pc, use.first, (u8)use.count, use.producer};
    if (use.kind != Use::READ) for (u32 index = use.first; index < use.first + use.count; ++index) {
      (use.kind == Use::HOLD ? w.held : w.written)[index] = record;
      if (use.kind == Use::LOAD) w.pending[index] = load;
    }
  }
}
