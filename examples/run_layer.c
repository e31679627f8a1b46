/* Runs a layer of two cores from C, at rank 1 and at full rank. */
#include <stdio.h>
#include <stdlib.h>
#include <ttfuse/ttfuse.h>

static void check(ttfuse_status status) {
  if (status == TTFUSE_OK) return;
  fprintf(stderr, "%s\n", ttfuse_last_error());
  exit(EXIT_FAILURE);
}

int main(void) {
  /* W = kron(I, I) + kron(S, S), where S swaps two values. So rank 1 copies x, and rank 2 adds x reversed. */
  const float first[1][2][2][2] = {{{{1, 0}, {0, 1}}, {{0, 1}, {1, 0}}}};
  const float second[2][2][2][1] = {{{{1}, {0}}, {{0}, {1}}}, {{{0}, {1}}, {{1}, {0}}}};
  const ttfuse_core cores[] = {{.data = first, .shape = {1, 2, 2, 2}}, {.data = second, .shape = {2, 2, 2, 1}}};
  const ttfuse_weights weights = {.cores = cores, .core_count = 2, .dtype = TTFUSE_FLOAT32};

  ttfuse_layer* layer = NULL;
  check(ttfuse_layer_create(&weights, NULL, &layer));

  const float x[4] = {1, 2, 3, 5};
  float y[4];
  for (int rank = 1; rank <= 2; ++rank) {
    const ttfuse_call call = {.x = x, .y = y, .tokens = 1, .rank = rank};
    check(ttfuse_layer_run(layer, &call));
    printf("rank %d: %g %g %g %g\n", rank, y[0], y[1], y[2], y[3]);
  }
  ttfuse_layer_destroy(layer);
  return EXIT_SUCCESS;
}
