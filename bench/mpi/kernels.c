/* gexperf's histogram, gather and bfs in C, aggregated by hand: each rank fills a buffer for
 * every other, all exchange them with MPI_Alltoallv, and so on. The inputs, the checks and
 * the arguments are gexperf's.
 *
 *	kernels SIZE SECONDS TEST...
 */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define W MPI_COMM_WORLD
#define UNSEEN UINT32_MAX

enum { UPDATES = 24, READS = 22, SCALE = 18 }; /* as powers of two */
enum { CHUNK = 16384 };                        /* the items that a rank sends in one round */
enum { MAX_RANKS = 64, MAX_PASSES = 1000 };

static int rank, ranks;
static double goal;

/* The table's indices, or the vertices, are dealt to the ranks in blocks. */
static uint64_t log_size, mask, lo, hi;
/* This rank's share of the updates or reads. */
static uint64_t first, end;

static void require(int holds, const char *what) {
	if (holds) return;
	fprintf(stderr, "kernels: %s\n", what);
	MPI_Abort(W, 1);
}

static void *allocate(size_t count, size_t size) {
	void *p = calloc(count + 1, size);
	require(p != NULL, "out of memory");
	return p;
}

static inline uint64_t hash(uint64_t i) {
	uint64_t z = (i + 1) * 0x9e3779b97f4a7c15;
	z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
	z = (z ^ z >> 27) * 0x94d049bb133111eb;
	return z ^ z >> 31;
}

static inline int owner(uint64_t i) { return i * ranks >> log_size; }

static uint64_t block_start(uint64_t r, uint64_t log) { return ((r << log) + ranks - 1) / ranks; }

static void deal(uint64_t log_indices, uint64_t log_work) {
	log_size = log_indices, mask = (1ul << log_size) - 1;
	lo = block_start(rank, log_size), hi = block_start(rank + 1, log_size);
	first = block_start(rank, log_work), end = block_start(rank + 1, log_work);
}

static uint64_t sum(uint64_t v) {
	MPI_Allreduce(MPI_IN_PLACE, &v, 1, MPI_UINT64_T, MPI_SUM, W);
	return v;
}

/* The exchange of one round. Counts and places are in words. */

static int out_count[MAX_RANKS], out_at[MAX_RANKS], in_count[MAX_RANKS], in_at[MAX_RANKS];
static uint64_t *outgoing, *incoming;

static void begin_round(void) {
	for (int r = 0; r < ranks; r++) out_count[r] = 0, out_at[r] = r * CHUNK;
}

static int exchange(void) {
	int total = 0;
	MPI_Alltoall(out_count, 1, MPI_INT, in_count, 1, MPI_INT, W);
	for (int r = 0; r < ranks; r++) in_at[r] = total, total += in_count[r];
	MPI_Alltoallv(outgoing, out_count, out_at, MPI_UINT64_T, incoming, in_count, in_at, MPI_UINT64_T, W);
	return total;
}

static uint64_t rounds_for(uint64_t log_work) { return (block_start(1, log_work) + CHUNK - 1) / CHUNK; }

static int by_time(const void *a, const void *b) {
	double x = *(const double *)a, y = *(const double *)b;
	return (x > y) - (x < y);
}

/* The median seconds of a kernel, over the goal's time and at least three passes. */
static double passes(void (*reset)(void), void (*work)(void), void (*check)(void)) {
	static double times[MAX_PASSES];
	int n = 0;
	for (double total = 0; n < 3 || (total < goal && n < MAX_PASSES); total += times[n++]) {
		reset();
		MPI_Barrier(W);
		double start = MPI_Wtime();
		work();
		MPI_Barrier(W);
		times[n] = MPI_Wtime() - start;
		MPI_Allreduce(MPI_IN_PLACE, &times[n], 1, MPI_DOUBLE, MPI_MAX, W);
		check();
	}
	qsort(times, n, sizeof *times, by_time);
	return times[n / 2];
}

static uint64_t *table, *words_read;

static void clear_table(void) { memset(table, 0, (hi - lo) * 8); }

static void histogram(void) {
	for (uint64_t left = rounds_for(UPDATES), i = first; left--;) {
		begin_round();
		for (uint64_t stop = i + CHUNK < end ? i + CHUNK : end; i < stop; i++) {
			uint64_t at = hash(i) & mask;
			int r = owner(at);
			outgoing[out_at[r] + out_count[r]++] = at;
		}
		for (int j = 0, n = exchange(); j < n; j++) table[incoming[j] - lo]++;
	}
}

static void check_table(void) {
	uint64_t off = 0;
	for (uint64_t i = first; i < end; i++) off += hash(hash(i) & mask);
	for (uint64_t i = lo; i < hi; i++) off -= table[i - lo] * hash(i);
	require(sum(off) == 0, "the table's checksum is wrong");
}

static void clear_reads(void) { memset(words_read, 0, (end - first) * 8); }

/* An item is an index on its way out, and the word on its way back. Its place stays here. */
static void gather(void) {
	static uint32_t places[MAX_RANKS * CHUNK];
	for (uint64_t left = rounds_for(READS), i = first; left--;) {
		begin_round();
		for (uint64_t stop = i + CHUNK < end ? i + CHUNK : end; i < stop; i++) {
			uint64_t at = hash(i) & mask;
			int r = owner(at), item = out_at[r] + out_count[r]++;
			outgoing[item] = at, places[item] = i - first;
		}
		for (int j = 0, n = exchange(); j < n; j++) incoming[j] = table[incoming[j] - lo];
		MPI_Alltoallv(incoming, in_count, in_at, MPI_UINT64_T, outgoing, out_count, out_at, MPI_UINT64_T, W);
		for (int r = 0; r < ranks; r++)
			for (int item = out_at[r], stop = item + out_count[r]; item < stop; item++) words_read[places[item]] = outgoing[item];
	}
}

static void check_reads(void) {
	for (uint64_t i = first; i < end; i++) require(words_read[i - first] == ~hash(hash(i) & mask), "a read is wrong");
}

/* The neighbours of this rank's vertex u are those from offsets[u] to offsets[u + 1]. */
static uint32_t *offsets, *neighbours, *depths, *queue, root;
static uint64_t arcs;

static uint32_t scramble(uint64_t x) {
	x = (x * 0x9e3779b1 + 12345) & mask;
	return (x ^ x >> SCALE / 2) * 0x85ebca6b & mask;
}

static void kronecker_edge(uint64_t i, uint32_t ends[2]) {
	uint64_t random = 0, u = 0, v = 0;
	for (int bit = 0; bit < SCALE; bit++, random >>= 16) {
		if (bit % 4 == 0) random = hash(i * 8 + bit / 4);
		uint64_t p = random & 0xffff;
		u = u << 1 | (49806 - p) >> 63;
		v = v << 1 | ((37355 - p) ^ (49806 - p) ^ (62258 - p)) >> 63;
	}
	ends[0] = scramble(u), ends[1] = scramble(v);
}

static void gather_blocks(void *all, MPI_Datatype type, uint64_t log) {
	int counts[MAX_RANKS], starts[MAX_RANKS];
	for (int r = 0; r < ranks; r++) starts[r] = block_start(r, log), counts[r] = block_start(r + 1, log) - starts[r];
	MPI_Allgatherv(MPI_IN_PLACE, 0, type, all, counts, starts, type, W);
}

static void build_graph(void) {
	uint64_t count = 32ul << SCALE; /* two ends for each edge */
	uint32_t *ends = allocate(count, 4);
	for (uint64_t i = first; i < end; i++) kronecker_edge(i, ends + 2 * i);
	gather_blocks(ends, MPI_UINT64_T, SCALE + 4);
	root = ends[0];
	offsets = allocate(hi - lo + 2, 4);
	for (uint64_t i = 0; i < count; i++)
		if (owner(ends[i]) == rank) offsets[ends[i] - lo + 2]++;
	for (uint64_t u = 2; u < hi - lo + 2; u++) offsets[u] += offsets[u - 1];
	neighbours = allocate(offsets[hi - lo + 1], 4);
	for (uint64_t i = 0; i < count; i++)
		if (owner(ends[i]) == rank) neighbours[offsets[ends[i] - lo + 1]++] = ends[i ^ 1];
	free(ends);
	depths = allocate(hi - lo, 4), queue = allocate(hi - lo, 4);
}

static void clear_depths(void) { memset(depths, 255, (hi - lo) * 4); }

static void search(void) {
	uint64_t head = 0, tail = 0;
	if (owner(root) == rank) depths[root - lo] = 0, queue[tail++] = root - lo;
	for (uint64_t depth = 1; sum(tail - head); depth++) {
		uint64_t level_end = tail, j = 0, stop = 0;
		do {
			begin_round();
			for (int n = 0; n < CHUNK;) {
				if (j == stop) {
					if (head == level_end) break;
					j = offsets[queue[head]], stop = offsets[queue[head] + 1], head++;
					continue;
				}
				uint32_t v = neighbours[j++];
				int r = owner(v);
				outgoing[out_at[r] + out_count[r]++] = depth << 32 | v;
				n++;
			}
			for (int i = 0, n = exchange(); i < n; i++) {
				uint32_t v = (uint32_t)incoming[i] - lo;
				if (depths[v] == UNSEEN) depths[v] = incoming[i] >> 32, queue[tail++] = v;
			}
		} while (sum(head < level_end || j < stop));
	}
}

static void check_depths(void) {
	uint32_t *all = allocate(1ul << SCALE, 4);
	memcpy(all + lo, depths, (hi - lo) * 4);
	gather_blocks(all, MPI_UINT32_T, SCALE);
	uint64_t reached = 0;
	for (uint64_t u = 0; u < hi - lo; u++) {
		uint32_t want = UNSEEN - 1;
		for (uint32_t j = offsets[u]; j < offsets[u + 1]; j++)
			if (all[neighbours[j]] < want) want = all[neighbours[j]];
		want = lo + u == root ? 0 : want + 1;
		require(depths[u] == want, "a depth is wrong");
		if (want != UNSEEN) reached += offsets[u + 1] - offsets[u];
	}
	arcs = sum(reached);
	free(all);
}

/* Operations in a second. The memory lasts until the process ends. */
static double measure(const char *test, uint64_t log_words) {
	if (!strcmp(test, "bfs")) {
		deal(SCALE, SCALE + 4);
		build_graph();
		double seconds = passes(clear_depths, search, check_depths);
		return arcs / 2 / seconds;
	}
	if (!strcmp(test, "histogram")) {
		deal(log_words, UPDATES);
		table = allocate(hi - lo, 8);
		return (1 << UPDATES) / passes(clear_table, histogram, check_table);
	}
	require(!strcmp(test, "gather"), "unknown test");
	deal(log_words, READS);
	table = allocate(hi - lo, 8), words_read = allocate(end - first, 8);
	for (uint64_t i = lo; i < hi; i++) table[i - lo] = ~hash(i);
	return (1 << READS) / passes(clear_reads, gather, check_reads);
}

int main(int argc, char **argv) {
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(W, &rank);
	MPI_Comm_size(W, &ranks);
	require(argc > 3 && ranks <= MAX_RANKS, "usage, on at most 64 ranks: kernels SIZE SECONDS TEST...");
	uint64_t log_words = 63 - __builtin_clzl(atol(argv[1]) / 8 | 1);
	goal = atof(argv[2]);
	outgoing = allocate(CHUNK * ranks, 8), incoming = allocate(CHUNK * ranks, 8);
	for (int i = 3; i < argc; i++) {
		double rate = measure(argv[i], log_words);
		if (rank == 0) printf("%g\n", rate / 1e6);
	}
	return MPI_Finalize();
}
