// One pass over the lines of an array: what the kernels of reduce and scan share.
//
// A line runs `along` one axis, and is cut into `parts` of `span` elements. A job is one part of
// one line. Where another axis, `inner`, runs faster through memory, a job takes a strip of
// neighbouring lines, of which there are `strips`.
#pragma once
#include "portable/axes.h"
#include "portable/vector_access.h"
#include "values.h"
#include "portable/team.h"

// A reduction writes the result of each part `along.target` after the one before. A block, or
// each of its teams, does `rounds` jobs.
typedef struct { Axes outer; Axis along, inner; ww_i64 span, parts, strips, jobs, rounds; } Pass;
typedef VECTOR_TYPE(input_t) Vector;

#define PASS_PARAMETERS WW_ARRAY(const input_t, x), WW_ARRAY(output_t, out), Pass pass
#define OPEN_PASS WW_OPEN(x); WW_OPEN(out); pdl_wait(); pdl_launch_dependents()

typedef struct {
  Offsets line;
  ww_i64 strip, part, first;  // `first` is the part's first element
  int count;                  // of its elements: none for a job past the last
  bool exists;
} Job;

WW_FUNCTION Job job_of(Pass pass, ww_i64 index) {
  Job job;
  job.exists = index < pass.jobs;
  index = job.exists ? index : 0;
  job.strip = split_off(&index, pass.strips);
  job.part = split_off(&index, pass.parts);
  job.line = locate(pass.outer, index);
  job.first = job.part * pass.span;
  job.count = job.exists ? (int)WW_MIN(pass.along.size - job.first, pass.span) : 0;
  return job;
}

// The index of a team's job in this round.
WW_FUNCTION ww_i64 job_index(Pass pass, int round, int team) {
  return (ww_block() * pass.rounds + round) * (THREADS / team) + (ww_u32)ww_thread() / team;
}
