// Loads, stores and atomics in every space. A step has the vector address, the scalar address or
// buffer resource, the scalar offset or `flat_scratch`, the data and what to compare with, in order.
#pragma once
#include "checks.h"
#include "operands.h"

// As in memory_instructions.py. The first three index `Launch::bytes_moved`.
enum Space { GLOBAL, LDS, PRIVATE, FLAT, BUFFER };
enum Setting { SPACE, BYTES, OFFSET, IS_SIGNED };

// `bytes` counts those within a buffer's range. The rest read as zeros, and writes to them are dropped.
struct Location { Space space; u64 address; u32 bytes; };

static u64 lane_value(Wave &w, const Operand &o, u32 lane) {
  if (o.kind != Operand::VECTOR) return uniform<u64>(w, o);
  return w.v(o.index)[lane] | (o.count > 1 ? (u64)w.v(o.index + 1)[lane] << 32 : 0);
}

static Location location_in_buffer(Wave &w, const Step &s, u64 offset, u32 bytes) {
  const u32 *resource = w.s + s.from[1].index, records = resource[2], start = uniform<u32>(w, s.from[2]);
  const u64 base = resource[0] | (u64)(resource[1] & 0xffff) << 32;
  // The resource for private memory interleaves the lanes, so its scalars count for a whole wave.
  const bool adds_lane = resource[3] >> 23 & 1;
  if (adds_lane) return {PRIVATE, (u32)((base + start) / w.size + offset), bytes};
  const u32 range_check = w.launch->is_rdna ? resource[3] >> 28 & 3 : 3, piece = least(bytes, 4u);
  if (resource[1] >> 16 || range_check < 2) w.fault(UNSUPPORTED);  // a structured buffer
  // RDNA wants a piece's last byte in range and counts the scalar offset. The others do neither.
  const u64 first = w.launch->is_rdna ? offset + start + piece - 1 : offset;
  u32 in_range = 0;
  while (in_range < bytes && (range_check == 2 ? records : first + in_range < records)) in_range += piece;
  return {GLOBAL, base + start + offset, in_range};
}

static Location location_of(Wave &w, const Step &s, u32 lane) {
  const u32 bytes = s.settings[BYTES];
  const Space space = (Space)s.settings[SPACE];
  const u64 offset = lane_value(w, s.from[0], lane) + s.settings[OFFSET];
  if (space == BUFFER) return location_in_buffer(w, s, offset, bytes);
  const u64 address = offset + uniform<u64>(w, s.from[1]);
  const Space found = space != FLAT ? space : address >> 32 == SHARED_APERTURE ? LDS : address >> 32 == PRIVATE_APERTURE ? PRIVATE : GLOBAL;
  if (space == FLAT && !w.launch->is_rdna) w.counters |= found == LDS ? LDS_MEMORY : VECTOR_MEMORY;
  // Each wave's private memory starts at 0, so a `flat_scratch` that was never set leads out of it.
  if (found == PRIVATE) return {PRIVATE, uniform<u64>(w, s.from[2]) / w.size + (u32)address, bytes};
  return {found, found == GLOBAL ? address : (u32)address, bytes};
}

static const Region *region_at(Wave &w, u64 address) {
  const Region *&last = w.group->last_region;
  if (last && address - last->start < last->size) return last;
  const Region *regions = w.launch->regions;
  for (u64 low = 0, high = w.launch->region_count; low < high;) {
    const u64 middle = (low + high) / 2;
    if (address - regions[middle].start < regions[middle].size) return last = regions + middle;
    if (address < regions[middle].start) high = middle;
    else low = middle + 1;
  }
  return nullptr;
}

// Null after a fault.
static u8 *memory_at(Wave &w, Location location, u32 lane, Access access, const u8 *written = nullptr) {
  Launch &launch = *w.launch;
  const auto refuse = [&](Status status) { return w.fault(status, lane, location.address, location.bytes), nullptr; };
  launch.bytes_moved[location.space][0] += location.bytes * (access != WRITES);
  launch.bytes_moved[location.space][1] += location.bytes * (access != READS);
  if (location.space == PRIVATE)
    return location.address + location.bytes > launch.private_bytes
               ? refuse(PRIVATE_BOUNDS)
               : w.private_memory + lane * launch.private_bytes + location.address;
  if (location.space == LDS) {
    if (location.address + location.bytes > launch.lds_bytes) return refuse(LDS_BOUNDS);
    if (launch.checks) check_lds(w, lane, location.address, location.bytes, access, written);
    return w.group->lds + location.address;
  }
  const Region *region = region_at(w, location.address);
  if (!region || location.address + location.bytes > region->start + region->size) return refuse(GLOBAL_BOUNDS);
  if (access != READS && !region->is_writable) return refuse(READ_ONLY);
  return region->memory + (location.address - region->start);
}

// In the step's order, LDS serves as many lanes at once as its banks have room for. Each further word
// that they want from one bank costs a cycle.
static void count_conflicts(Wave &w, const Step &s) {
  if (s.settings[SPACE] != LDS) return;
  const u32 banks = w.launch->lds_banks, words = s.settings[BYTES] > 8 ? 4 : (s.settings[BYTES] + 3) / 4;
  for (u32 first = 0, together = least(banks / words, w.size); first < w.size; first += together) {
    u32 wanted[LANES][LANES], counts[LANES] = {}, cycles = 1;
    for (u32 turn = first; turn < first + together; ++turn) if (const u32 lane = s.lanes[turn]; w.active >> lane & 1)
      for (u32 word = location_of(w, s, lane).address / 4, end = word + words; word < end; ++word) {
        const u32 bank = word & (banks - 1);
        u32 at = 0;
        while (at < counts[bank] && wanted[bank][at] != word) ++at;
        if (at == counts[bank]) wanted[bank][counts[bank]++] = word, cycles = most(cycles, counts[bank]);
      }
    w.launch->conflicts[w.pc / 4] += cycles - 1;
  }
}

struct Words { u32 at[4]; };

static Words loaded(Wave &w, const Step &s, u32 lane) {
  Words words = {};
  const Location location = location_of(w, s, lane);
  if (const u8 *memory = location.bytes ? memory_at(w, location, lane, READS) : nullptr) __builtin_memcpy(&words, memory, location.bytes);
  if (s.settings[IS_SIGNED]) words.at[0] = bit_field<i32>(words.at[0], 0, 8 * s.settings[BYTES]);
  return words;
}

static void load(Wave &w, const Step &s) {
  count_conflicts(w, s);
  u64 first_words[LANES];
  EACH_ACTIVE_LANE(w) {
    const Words words = loaded(w, s, lane);
    first_words[lane] = words.at[0];
    for (u32 i = 1; i < s.to[0].count; ++i) w.v(s.to[0].index + i)[lane] = words.at[i];
  }
  put_bits(w, s.to[0], first_words, 32);
}

static void store(Wave &w, const Step &s) {
  count_conflicts(w, s);
  const Operand &data = s.from[3];
  EACH_ACTIVE_LANE(w) {
    Words words;
    for (u32 i = 0; i < data.count; ++i) words.at[i] = w.v(data.index + i)[lane] >> data.shift;
    const Location location = location_of(w, s, lane);
    if (u8 *memory = location.bytes ? memory_at(w, location, lane, WRITES, (u8 *)&words) : nullptr)
      __builtin_memcpy(memory, &words, location.bytes);
  }
}

// The lanes' data lie side by side from M0 on.
static void load_into_lds(Wave &w, const Step &s) {
  const u32 bytes = most(s.settings[BYTES], 4);
  const LdsLoad load = {w.vector_queue.issued + 1, (w.s[M0] & 0x3ffff) + s.settings[OFFSET], bytes > 4 ? 16u : 4u, bytes, w.active};
  EACH_ACTIVE_LANE(w) {
    const Words words = loaded(w, s, lane);
    if (u8 *memory = memory_at(w, {LDS, load.address + lane * load.step, bytes}, lane, WRITES, (u8 *)&words))
      __builtin_memcpy(memory, &words, bytes);
  }
  if (w.launch->checks && w.launch->status == DONE) mark_lds_load(w, w.lds_loads[w.lds_load_count++] = load, true);
}

template <class T, auto function> void atomic(Wave &w, const Step &s) {
  count_conflicts(w, s);
  u64 before[LANES] = {};
  EACH_ACTIVE_LANE(w) {
    const Location location = location_of(w, s, lane);
    u8 *memory = location.bytes == sizeof(T) ? memory_at(w, location, lane, UPDATES) : nullptr;
    if (!memory) continue;
    __builtin_memcpy(&before[lane], memory, sizeof(T));
    const T after = function(from_bits<T>(before[lane]), from_bits<T>(lane_value(w, s.from[3], lane)),
                             from_bits<T>(lane_value(w, s.from[4], lane)));
    __builtin_memcpy(memory, &after, sizeof(T));
  }
  if (s.to[0].kind == Operand::VECTOR) put_bits(w, s.to[0], before, BITS<T>);
}
#define ATOMIC(stem, ...) define("atomic_" #stem, suffix, atomic<T, [](T old, T given, T compared) -> T { return __VA_ARGS__; }>)

template <class T> void define_atomics(const char *suffix) {
  ATOMIC(add, old + given);
  ATOMIC(min, smaller(old, given));
  ATOMIC(max, larger(old, given));
  if constexpr (__is_unsigned(T)) {
    ATOMIC(sub, old - given);
    ATOMIC(rsub, given - old);
    ATOMIC(and, old & given);
    ATOMIC(or, old | given);
    ATOMIC(xor, old ^ given);
    ATOMIC(inc, old >= given ? 0 : old + 1);
    ATOMIC(dec, old == 0 || old > given ? given : old - 1);
    ATOMIC(swap, given);
    ATOMIC(cmpswap, old == compared ? given : old);
  }
}

static void move_scalars(Wave &w, const Step &s, Access access, const Operand &registers) {
  Location location = {GLOBAL, (uniform<u64>(w, s.from[1]) + uniform<u32>(w, s.from[2]) + s.settings[OFFSET]) & ~3ull, 4u * registers.count};
  // Compilers widen a load to the end of its aligned 16 bytes, which cannot lie on another page.
  const Region *region = region_at(w, location.address);
  if (region && access == READS && location.address % least(location.bytes, 16u) == 0) {
    const u64 left = region->start + region->size - location.address;
    if (left < location.bytes && left + 16 > location.bytes) location.bytes = left;
  }
  u8 *memory = memory_at(w, location, 0, access), *own = (u8 *)(w.s + registers.index);
  if (memory) __builtin_memcpy(access == READS ? own : memory, access == READS ? memory : own, location.bytes);
}

static void define_memory_operations() {
  define("load", "", load), define("store", "", store), define("load_into_lds", "", load_into_lds);
  define("load_scalars", "", [](Wave &w, const Step &s) { move_scalars(w, s, READS, s.to[0]); });
  define("store_scalars", "", [](Wave &w, const Step &s) { move_scalars(w, s, WRITES, s.from[3]); });
  define_atomics<u32>("_u32"), define_atomics<i32>("_i32"), define_atomics<float>("_f32");
  define_atomics<u64>("_u64"), define_atomics<i64>("_i64"), define_atomics<double>("_f64");
  typedef u32 T;
  const char *suffix = "";
  ATOMIC(pk_add_f16, to_half(from_half(old) + from_half(given)) | to_half(from_half(old >> 16) + from_half(given >> 16)) << 16);
  ATOMIC(pk_add_bf16, to_bfloat(from_bfloat(old) + from_bfloat(given)) | to_bfloat(from_bfloat(old >> 16) + from_bfloat(given >> 16)) << 16);
}
