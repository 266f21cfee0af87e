// Keeps the GPU busy while the host queues a timed graph, so that the queueing is not timed.
extern "C" __global__ void delay(long long cycles) {
  const long long start = clock64();
  while (clock64() - start < cycles) {}
}
