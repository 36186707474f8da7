// Stands in for libcuda and libnvrtc, so that the CUDA back end and its generated code can be tested with no
// GPU. It shows what they compute, and nothing of a card's speed or of its weaker ordering of memory.
// Every call finishes before it returns. `build` makes the two libraries.

#undef _FORTIFY_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <malloc.h>
#include <setjmp.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <sstream>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace {

constexpr int SUCCESS = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NOT_INITIALIZED = 3, COMPILATION = 6, NO_CONTEXT = 201, NOT_FOUND = 500, ILLEGAL_ADDRESS = 700, TOO_LARGE = 720, CAPTURE_UNSUPPORTED = 900;
constexpr int CARDS = 3;
constexpr unsigned PROCESSORS = 3, RESIDENT = 2, WARP = 32, MOST_THREADS = 1024, CHIP_BYTES = 160 * 1024;
constexpr size_t STACK_BYTES = 256 * 1024, MEMORY_BYTES = size_t(4) << 30;

[[noreturn]] void die(const char* why) {
  fprintf(stderr, "emulator: %s\n", why);
  abort();
}

using Event = std::chrono::steady_clock::time_point;

struct Position { unsigned thread, block, threads, blocks; };

struct Kernel {
  void (*call)(const void*);
  size_t parameter_bytes;
};

// Threads wait here for each other. Rounds take turns with the two halves of its records.
struct Meeting {
  unsigned alive = 0, arrived = 0, round = 0, votes[2] = {}, words[2][WARP] = {};
};

struct Fibre {
  jmp_buf state;
  Meeting* waits_at = nullptr;
  unsigned round = 0;
  bool has_ended = false;
};

// Runs blocks, one at a time.
class Processor {
 public:
  Position position;

  void run(const Kernel& kernel, const void* parameter, Position first) {
    this->kernel = &kernel, this->parameter = parameter, position = first;
    block = {}, block.alive = first.threads;
    for (unsigned thread = 0; thread < first.threads; thread++) {
      if (thread % WARP == 0) warps[thread / WARP] = {};
      warps[thread / WARP].alive++;
      if (thread == started) start();
      fibres[thread].has_ended = false;
    }
    // Warps take turns in another order each time, so that a missing `__syncthreads` shows.
    for (unsigned sweep = first.block; block.alive > 0; sweep++) {
      bool has_run = false;
      for (unsigned turn = 0; turn < first.threads; turn++) {
        position.thread = sweep % 2 ? first.threads - 1 - turn : turn;
        Fibre& fibre = fibres[position.thread];
        if (fibre.has_ended || (fibre.waits_at && fibre.waits_at->round == fibre.round)) continue;
        has_run = true;
        if (!_setjmp(scheduler)) _longjmp(fibre.state, 1);
      }
      if (!has_run) die("a block's threads wait for each other at different places");
    }
  }

  // The half of the meeting's records that belongs to this round.
  unsigned wait(Meeting& meeting) {
    Fibre& fibre = fibres[position.thread];
    fibre.waits_at = &meeting, fibre.round = meeting.round;
    if (++meeting.arrived == meeting.alive) meeting.arrived = 0, meeting.round++;
    if (!_setjmp(fibre.state)) _longjmp(scheduler, 1);
    fibre.waits_at = nullptr;
    return fibre.round % 2;
  }

  Meeting block, warps[MOST_THREADS / WARP];

 private:
  void start();
  static void serve();

  const Kernel* kernel;
  const void* parameter;
  Fibre fibres[MOST_THREADS];
  unsigned started = 0;
  jmp_buf scheduler;
};

// Each thread that calls the driver has a card to itself.
thread_local std::vector<Processor> card(RESIDENT * PROCESSORS);
char handle;

// A card's primary context. A kernel that is given UNMAPPED kills it until nobody has it retained. After UNMAPPED_FOR_GOOD
// the card cannot be opened again, which is what NVIDIA's driver does.
struct Context { std::atomic<int> fault, lasting_fault, retained; } contexts[CARDS];
constexpr uint64_t UNMAPPED = 0xdead0000, UNMAPPED_FOR_GOOD = 0xdead1000;
thread_local Context* current_context;
// While another thread captures a graph, only one that has relaxed its mode may allocate or wait.
constexpr int RELAXED = 2;
thread_local int capture_mode;
int state() {
  if (capture_mode != RELAXED && getenv("EMULATOR_IS_CAPTURING")) return CAPTURE_UNSUPPORTED;
  return current_context ? current_context->fault.load() : NO_CONTEXT;
}
#define NEEDS_CONTEXT if (int status = state()) return status

thread_local Processor* current;

void Processor::start() {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = mmap(nullptr, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  context.uc_stack.ss_size = STACK_BYTES;
  makecontext(&context, serve, 0);
  if (!_setjmp(scheduler)) setcontext(&context);
}

void Processor::serve() {
  Processor& self = *current;
  const unsigned thread = self.started++;
  while (true) {
    if (!_setjmp(self.fibres[thread].state)) _longjmp(self.scheduler, 1);
    self.kernel->call(self.parameter);
    self.fibres[thread].has_ended = true;
    if (self.block.arrived > 0 || self.warps[thread / WARP].arrived > 0) die("a thread ended while others wait for it");
    self.block.alive--, self.warps[thread / WARP].alive--;
  }
}

std::string read_file(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

struct Folder {
  std::string path = std::filesystem::temp_directory_path() / "syncut-emulator-XXXXXX";
  Folder() { if (!mkdtemp(path.data())) die("no temporary folder can be made"); }
  ~Folder() { std::filesystem::remove_all(path); }
};

struct Graph;

struct Node {
  std::vector<Node*> before;
  // A kernel node has a kernel, and a conditional one has a condition.
  Kernel* kernel = nullptr;
  unsigned blocks, threads, shared;
  std::vector<uint64_t> parameter;
  unsigned* condition = nullptr;
  bool repeats;
  Graph* body;
};

struct Graph {
  std::vector<Node*> nodes;
};

struct KernelNodeParameters {
  Kernel* kernel;
  unsigned grid[3], block[3], shared;
  void** parameters;
};

struct ConditionalNodeParameters {
  int type, reserved[3];
  unsigned* condition;
  int repeats;
  unsigned size;
  Graph** bodies;
};

// A condition that nothing has set since it was last looked at.
constexpr unsigned UNSET = 2;

struct Program {
  std::string source, log, image;
};

// `build` puts `device.hpp` beside this library.
std::filesystem::path own_path() {
  Dl_info self;
  if (!dladdr(&handle, &self)) die("this library cannot find itself");
  return std::filesystem::absolute(self.dli_fname);
}

}  // namespace

extern "C" {

const Position* emulated_position() { return &current->position; }

bool emulated_block_barrier(bool vote) {
  Processor& self = *current;
  if (self.block.alive != self.position.threads) die("a thread waits for one that has ended");
  Meeting& block = self.block;
  if (block.arrived == 0) block.votes[block.round % 2] = 0;
  block.votes[block.round % 2] += vote;
  return block.votes[self.wait(block)] > 0;
}

const unsigned* emulated_warp_exchange(unsigned word) {
  Processor& self = *current;
  Meeting& warp = self.warps[self.position.thread / WARP];
  if (warp.alive != WARP) die("a warp exchanges words without all its lanes");
  warp.words[warp.round % 2][self.position.thread % WARP] = word;
  return warp.words[self.wait(warp)];
}

// No real release has this number, so a cache keeps what the two make apart.
int nvrtcVersion(int* major, int* minor) { return *major = 12, *minor = getenv("EMULATOR_NVRTC_IS_OLD") ? 1 : 99, SUCCESS; }
int nvrtcGetNumSupportedArchs(int* count) { return *count = 1, SUCCESS; }
int nvrtcGetSupportedArchs(int* architectures) { return *architectures = 90, SUCCESS; }
int nvrtcCreateProgram(Program** program, const char* source) { return *program = new Program{source}, SUCCESS; }
int nvrtcDestroyProgram(Program** program) { return delete *program, SUCCESS; }
int nvrtcGetProgramLogSize(Program* program, size_t* size) { return *size = program->log.size() + 1, SUCCESS; }
int nvrtcGetProgramLog(Program* program, char* log) { return strcpy(log, program->log.c_str()), SUCCESS; }
int nvrtcGetCUBINSize(Program* program, size_t* size) { return *size = program->image.size(), SUCCESS; }
int nvrtcGetCUBIN(Program* program, char* image) { return memcpy(image, program->image.data(), program->image.size()), SUCCESS; }
int nvrtcGetPTXSize(Program* program, size_t* size) { return nvrtcGetCUBINSize(program, size); }
int nvrtcGetPTX(Program* program, char* image) { return nvrtcGetCUBIN(program, image); }

// The image is the length of a shared library, and then the library.
int nvrtcCompileProgram(Program* program) {
  const Folder folder;
  std::istringstream lines(program->source);
  const std::string header = own_path().replace_filename("device.hpp");
  std::string kept, kernels;
  for (std::string line; getline(lines, line);) {
    if (line.find("asm(") != line.npos || line.find("asm volatile(") != line.npos || line.find("extern __shared__") == 0) continue;
    kept += line + "\n";
    if (line.find("extern \"C\" __global__") != 0) continue;
    const size_t end = line.find("(const "), start = line.rfind(' ', end) + 1;
    kernels += "EMULATE_KERNEL(" + line.substr(start, end - start) + ")\n";
  }
  std::ofstream(folder.path + "/kernels.cpp") << kept << kernels;
  // The runtime holds a `fork` up until its compilations are done.
  const pid_t child = vfork();
  if (child == 0) {
    if (chdir(folder.path.c_str()) == 0 && dup2(creat("log", 0600), STDERR_FILENO) >= 0)
      execlp("g++", "g++", "-std=c++17", "-w", "-O0", "-ffp-contract=off", "-fno-gnu-unique", "-fPIC", "-include", header.c_str(), "-shared", "kernels.cpp", "-o", "kernels.so", nullptr);
    _exit(127);
  }
  int status = -1;
  waitpid(child, &status, 0);
  program->log = read_file(folder.path + "/log");
  const std::string library = read_file(folder.path + "/kernels.so");
  const uint64_t length = library.size();
  program->image = std::string((const char*)&length, sizeof length) + library;
  return status == 0 ? SUCCESS : COMPILATION;
}

// As NVIDIA's driver, it does not serve a child that was forked after it had started.
int cuInit() {
  static const pid_t started = getpid();
  return getpid() == started ? SUCCESS : NOT_INITIALIZED;
}
int cuDriverGetVersion(int* version) { return *version = getenv("EMULATOR_IS_OLD") ? 12000 : 13000, SUCCESS; }
int cuGetErrorString(int status, const char** text) { return *text = status == ILLEGAL_ADDRESS ? "an illegal memory access was encountered" : "the emulator refused the call", SUCCESS; }
int cuDeviceGetCount(int* count) { return *count = CARDS, SUCCESS; }
int cuDeviceGet(int* device, int ordinal) { return *device = ordinal, ordinal < CARDS ? SUCCESS : INVALID_VALUE; }
int cuDeviceTotalMem_v2(size_t* bytes) { return *bytes = MEMORY_BYTES, SUCCESS; }
// The last card is on its own.
int cuDeviceCanAccessPeer(int* can, int device, int peer) { return *can = device != peer && std::max(device, peer) < CARDS - 1, SUCCESS; }
int cuCtxEnablePeerAccess() { return SUCCESS; }
int cuDeviceGetName(char* name) { return strcpy(name, "an emulated card"), SUCCESS; }
int cuDevicePrimaryCtxRetain(Context** context, int device) {
  *context = &contexts[device];
  if (int fault = contexts[device].lasting_fault) return fault;
  return contexts[device].retained++, SUCCESS;
}
int cuDevicePrimaryCtxReset_v2() { die("a reset would free the application's own memory"); }
int cuDevicePrimaryCtxRelease_v2(int device) {
  if (--contexts[device].retained == 0) contexts[device].fault = SUCCESS;
  return SUCCESS;
}
int cuThreadExchangeStreamCaptureMode(int* mode) { return std::swap(*mode, capture_mode), SUCCESS; }
int cuCtxGetCurrent(Context** context) { return *context = current_context, SUCCESS; }
int cuCtxSynchronize() { return SUCCESS; }
int cuStreamWaitEvent() { return SUCCESS; }
int cuCtxSetCurrent(Context* context) { return current_context = context, SUCCESS; }
int cuStreamCreate(void** stream, unsigned flags) {
  if (flags && getenv("EMULATOR_IS_CAPTURING")) die("this stream would race with the application's default stream");
  return *stream = &handle, state();
}
int cuStreamDestroy_v2() { return SUCCESS; }
int cuStreamSynchronize() { return state(); }
int cuStreamQuery() { return state(); }
int cuEventCreate(Event** event) { return *event = new Event, SUCCESS; }
int cuEventDestroy_v2(Event* event) { return delete event, SUCCESS; }
int cuEventRecord(Event* event) { return *event = Event::clock::now(), SUCCESS; }
int cuEventElapsedTime(float* time, Event* start, Event* end) { return *time = std::chrono::duration<float, std::milli>(*end - *start).count(), SUCCESS; }
int cuEventQuery() { return state(); }
int cuEventSynchronize() { return state(); }

int cuDeviceGetAttribute(int* value, int attribute) {
  constexpr int MULTIPROCESSORS = 16, WATCHDOG = 17, MEMORY_POOLS = 115, MAJOR = 75, MINOR = 76, COOPERATIVE_LAUNCH = 95;
  constexpr int BLOCK_THREADS = 1, SHARED_BYTES = 8, BLOCK_REGISTERS = 12, CACHE_BYTES = 38, RESIDENT_THREADS = 39, MOST_SHARED_BYTES = 97;
  switch (attribute) {
    case BLOCK_THREADS: return *value = 1024, SUCCESS;
    case MOST_SHARED_BYTES: return *value = CHIP_BYTES, SUCCESS;
    case SHARED_BYTES: return *value = 48 << 10, SUCCESS;
    case BLOCK_REGISTERS: return *value = 64 << 10, SUCCESS;
    case CACHE_BYTES: return *value = 4 << 20, SUCCESS;
    case RESIDENT_THREADS: return *value = 2048, SUCCESS;
    case MULTIPROCESSORS: return *value = PROCESSORS, SUCCESS;
    case WATCHDOG: return *value = !!getenv("EMULATOR_HAS_WATCHDOG"), SUCCESS;
    case MEMORY_POOLS: return *value = 0, SUCCESS;
    case MAJOR: return *value = getenv("EMULATOR_MAJOR") ? atoi(getenv("EMULATOR_MAJOR")) : 9, SUCCESS;
    case MINOR: return *value = 0, SUCCESS;
    case COOPERATIVE_LAUNCH: return *value = !getenv("EMULATOR_IS_OLD"), SUCCESS;
    default: return INVALID_VALUE;
  }
}

// Fresh memory is not zero, as on a card.
int cuMemHostAlloc(void** address, size_t bytes) {
  NEEDS_CONTEXT;
  if (bytes > MEMORY_BYTES || posix_memalign(address, 256, bytes)) return OUT_OF_MEMORY;
  return memset(*address, 0xa5, std::min(bytes, size_t(16) << 20)), SUCCESS;
}
static std::atomic<size_t> bytes_in_use;
int cuMemAlloc_v2(void** address, size_t bytes) {
  if (const char* room = getenv("EMULATOR_FREE_BYTES"); room && bytes_in_use + bytes > size_t(atoll(room))) return OUT_OF_MEMORY;
  const int status = cuMemHostAlloc(address, bytes);
  if (status == SUCCESS) bytes_in_use += malloc_usable_size(*address);
  return status;
}
int cuMemGetInfo_v2(size_t* left, size_t* total) {
  const char* room = getenv("EMULATOR_FREE_BYTES");
  *total = room ? atoll(room) : MEMORY_BYTES;
  return *left = *total - std::min(*total, bytes_in_use.load()), SUCCESS;
}
int cuMemHostGetDevicePointer_v2(void** device, void* host) { return *device = host, SUCCESS; }
int cuMemFree_v2(void* address) { return bytes_in_use -= malloc_usable_size(address), free(address), SUCCESS; }
int cuMemFreeHost(void* address) { return free(address), SUCCESS; }
int cuMemsetD8Async(void* address, unsigned char value, size_t bytes) { return memset(address, value, bytes), SUCCESS; }
int cuMemcpyHtoDAsync_v2(void* to, const void* from, size_t bytes) { NEEDS_CONTEXT; return memcpy(to, from, bytes), SUCCESS; }
int cuMemcpyDtoHAsync_v2(void* to, const void* from, size_t bytes) { NEEDS_CONTEXT; return memcpy(to, from, bytes), SUCCESS; }
int cuMemcpyDtoDAsync_v2(void* to, const void* from, size_t bytes) { NEEDS_CONTEXT; return memcpy(to, from, bytes), SUCCESS; }
int cuMemsetD32Async(unsigned* address, unsigned value, size_t words) { return std::fill_n(address, words, value), SUCCESS; }
// On request the last byte is lost, to show that a check of what arrived would notice.
int cuMemcpyPeerAsync(void* to, void*, const void* from, void*, size_t bytes) { return memcpy(to, from, bytes - !!getenv("EMULATOR_LOSES_BYTES")), SUCCESS; }

int cuModuleLoadData(void** module, const char* image) {
  NEEDS_CONTEXT;
  // The kernels call back into this library.
  if (!dlopen(own_path().c_str(), RTLD_NOW | RTLD_GLOBAL | RTLD_NODELETE)) return NOT_FOUND;
  const Folder folder;
  uint64_t length;
  memcpy(&length, image, sizeof length);
  std::ofstream(folder.path + "/kernels.so", std::ios::binary).write(image + sizeof length, length);
  *module = dlopen((folder.path + "/kernels.so").c_str(), RTLD_NOW);
  return *module ? SUCCESS : NOT_FOUND;
}
int cuModuleUnload(void* module) { return dlclose(module) ? INVALID_VALUE : SUCCESS; }

int cuModuleGetFunction(Kernel** kernel, void* module, const char* name) {
  void *call = dlsym(module, (std::string("call_") + name).c_str()), *bytes = dlsym(module, (std::string("bytes_") + name).c_str());
  if (!call || !bytes) return NOT_FOUND;
  return *kernel = new Kernel{(void (*)(const void*))call, *(size_t*)bytes}, SUCCESS;
}

int cuFuncSetAttribute() { return SUCCESS; }
// Only the architecture is asked for.
int cuFuncGetAttribute(int* value) { return *value = 90, SUCCESS; }
int cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks) { return *blocks = RESIDENT, SUCCESS; }

int cuLaunchKernel(Kernel* kernel, unsigned blocks, unsigned, unsigned, unsigned threads, unsigned, unsigned, unsigned shared, void*, void** parameters) {
  if (blocks == 0 || threads == 0 || threads > MOST_THREADS || shared > CHIP_BYTES || kernel->parameter_bytes > 4096) return INVALID_VALUE;
  NEEDS_CONTEXT;
  const uint64_t* words = (uint64_t*)parameters[0];
  auto is_given = [&](uint64_t address) { return std::count(words, words + kernel->parameter_bytes / 8, address) > 0; };
  if (is_given(UNMAPPED_FOR_GOOD)) current_context->lasting_fault = ILLEGAL_ADDRESS;
  if (is_given(UNMAPPED) || is_given(UNMAPPED_FOR_GOOD)) return current_context->fault = ILLEGAL_ADDRESS, SUCCESS;
  current = card.data();
  for (unsigned block = 0; block < blocks; block++) current->run(*kernel, parameters[0], {0, block, threads, blocks});
  return SUCCESS;
}

int cuLaunchCooperativeKernel(Kernel* kernel, unsigned blocks, unsigned, unsigned, unsigned threads, unsigned, unsigned, unsigned shared, void*, void** parameters) {
  if (blocks > (getenv("EMULATOR_IS_SHARED") ? 1 : RESIDENT * PROCESSORS)) return TOO_LARGE;
  if (threads > MOST_THREADS || shared > CHIP_BYTES || kernel->parameter_bytes > 4096) return INVALID_VALUE;
  std::vector<std::thread> running;
  for (unsigned block = 0; block < blocks; block++)
    running.emplace_back([=, own = &card[block]] { (current = own)->run(*kernel, parameters[0], {0, block, threads, blocks}); });
  for (std::thread& thread : running) thread.join();
  return SUCCESS;
}

int cuOccupancyMaxPotentialClusterSize(int* blocks) { return *blocks = 2, SUCCESS; }

struct LaunchConfig {
  unsigned grid[3], block[3], shared;
  void* stream;
  const int* attribute;
};

int cuLaunchKernelEx(const LaunchConfig* config, Kernel* kernel, void** parameters) {
  constexpr int CLUSTER_DIMENSION = 4;
  const auto launch = *config->attribute == CLUSTER_DIMENSION ? cuLaunchCooperativeKernel : cuLaunchKernel;
  return launch(kernel, config->grid[0], 1, 1, config->block[0], 1, 1, config->shared, nullptr, parameters);
}

void cudaGraphSetConditional(unsigned* condition, unsigned value) { *condition = value != 0; }
int cuGraphCreate(Graph** graph) { return *graph = new Graph, SUCCESS; }
int cuGraphInstantiateWithFlags(Graph** executable, Graph* graph) { return *executable = graph, SUCCESS; }
int cuGraphExecDestroy() { return SUCCESS; }
int cuGraphDestroy() { return SUCCESS; }
int cuGraphConditionalHandleCreate(unsigned** condition) { return *condition = new unsigned(UNSET), SUCCESS; }

int cuGraphAddKernelNode_v2(Node** node, Graph* graph, Node** before, size_t count, const KernelNodeParameters* given) {
  const uint64_t* words = (uint64_t*)given->parameters[0];
  *node = new Node{{before, before + count}, given->kernel, given->grid[0], given->block[0], given->shared, {words, words + given->kernel->parameter_bytes / 8}};
  return graph->nodes.push_back(*node), SUCCESS;
}

int cuGraphAddNode_v2(Node** node, Graph* graph, Node** before, void*, size_t count, ConditionalNodeParameters* given) {
  constexpr int CONDITIONAL = 13;
  if (given->type != CONDITIONAL || given->size != 1) return INVALID_VALUE;
  *node = new Node{{before, before + count}};
  (*node)->condition = given->condition, (*node)->repeats = given->repeats, (*node)->body = new Graph;
  given->bodies = &(*node)->body;
  return graph->nodes.push_back(*node), SUCCESS;
}

// Of the nodes that are ready, the last runs first, so that a missing edge shows.
int cuGraphLaunch(Graph* graph) {
  std::vector<Node*> left = graph->nodes;
  auto is_left = [&](Node* node) { return std::count(left.begin(), left.end(), node) > 0; };
  auto is_ready = [&](Node* node) { return std::none_of(node->before.begin(), node->before.end(), is_left); };
  while (!left.empty()) {
    Node* node = *std::find_if(left.rbegin(), left.rend(), is_ready);
    left.erase(std::find(left.begin(), left.end(), node));
    void* parameter = node->parameter.data();
    if (node->kernel)
      if (int error = cuLaunchKernel(node->kernel, node->blocks, 1, 1, node->threads, 1, 1, node->shared, nullptr, &parameter)) return error;
    while (node->condition) {
      const unsigned value = std::exchange(*node->condition, UNSET);
      if (value == UNSET) die("a graph's condition was not set");
      if (value)
        if (int error = cuGraphLaunch(node->body)) return error;
      if (!value || !node->repeats) break;
    }
  }
  return SUCCESS;
}
}
