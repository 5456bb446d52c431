// A Triton backend that generates without a model, so that only the serving path is measured.
// A request's first token is sent at once. Then every running request gets one token in each step.
// The tokens count down to FIRST_WORD. That and STEP_MICROSECONDS are given to the compiler.
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <cstring>
#include <list>
#include <mutex>
#include <thread>

// The part of Triton's C API that is used here. The wheel with the server has no headers.
extern "C" {
using Handle = void*;
Handle TRITONBACKEND_RequestInput(Handle request, const char* name, Handle* input);
Handle TRITONBACKEND_InputBuffer(Handle input, uint32_t index, const void** data, uint64_t* bytes, int*, int64_t*);
Handle TRITONBACKEND_RequestRelease(Handle request, uint32_t flags);
Handle TRITONBACKEND_ResponseFactoryNew(Handle* factory, Handle request);
Handle TRITONBACKEND_ResponseFactoryDelete(Handle factory);
Handle TRITONBACKEND_ResponseNewFromFactory(Handle* response, Handle factory);
Handle TRITONBACKEND_ResponseOutput(Handle response, Handle* output, const char* name, int type, const int64_t*, uint32_t);
Handle TRITONBACKEND_OutputBuffer(Handle output, void** data, uint64_t bytes, int* memory, int64_t* device);
Handle TRITONBACKEND_ResponseSend(Handle response, uint32_t flags, Handle error);
}
constexpr int kInt32 = 8, kCpuMemory = 0, kFinalResponse = 1, kReleaseAll = 1;

namespace {
using Clock = std::chrono::steady_clock;

struct Running {
  Handle factory;
  int left;
};

// Never destroyed, since the stepping thread outlives main.
std::mutex& lock = *new std::mutex;
std::condition_variable& arrived = *new std::condition_variable;
std::list<Running>& waiting = *new std::list<Running>;

int AnswerLength(Handle request) {
  Handle input;
  const void* buffer;
  uint64_t bytes;
  int memory = kCpuMemory;
  int64_t device = 0;
  int value;
  TRITONBACKEND_RequestInput(request, "request_output_len", &input);
  TRITONBACKEND_InputBuffer(input, 0, &buffer, &bytes, &memory, &device);
  std::memcpy(&value, buffer, sizeof value);
  return value;
}

void AddOutput(Handle response, const char* name, int dimensions, int value) {
  const int64_t shape[] = {1, 1, 1};
  Handle output;
  void* buffer;
  int memory = kCpuMemory;
  int64_t device = 0;
  TRITONBACKEND_ResponseOutput(response, &output, name, kInt32, shape, dimensions);
  if (TRITONBACKEND_OutputBuffer(output, &buffer, sizeof value, &memory, &device) == nullptr) {
    std::memcpy(buffer, &value, sizeof value);
  }
}

// Returns whether that was the request's last token.
bool SendToken(Running& request) {
  const bool last = --request.left == 0;
  Handle response;
  TRITONBACKEND_ResponseNewFromFactory(&response, request.factory);
  AddOutput(response, "output_ids", 3, FIRST_WORD + request.left);
  AddOutput(response, "sequence_length", 2, 1);
  TRITONBACKEND_ResponseSend(response, last ? kFinalResponse : 0, nullptr);
  if (last) TRITONBACKEND_ResponseFactoryDelete(request.factory);
  return last;
}

void Step() {
  auto next = Clock::now();
  for (std::list<Running> running;;) {
    {
      std::unique_lock<std::mutex> held(lock);
      arrived.wait(held, [&] { return !running.empty() || !waiting.empty(); });
      running.splice(running.end(), waiting);
    }
    // Waking a little late must not slow the pace. After a longer gap it starts anew, as no GPU makes up for lost time.
    const std::chrono::microseconds step(STEP_MICROSECONDS);
    next = (Clock::now() - next < step ? next : Clock::now()) + step;
    running.remove_if(SendToken);
    std::this_thread::sleep_until(next);
  }
}
}  // namespace

extern "C" Handle TRITONBACKEND_Initialize(Handle) {
  std::thread(Step).detach();
  return nullptr;
}

extern "C" Handle TRITONBACKEND_ModelInstanceExecute(Handle, Handle* requests, const uint32_t count) {
  for (uint32_t index = 0; index < count; ++index) {
    Running request{nullptr, AnswerLength(requests[index])};
    TRITONBACKEND_ResponseFactoryNew(&request.factory, requests[index]);
    TRITONBACKEND_RequestRelease(requests[index], kReleaseAll);
    if (!SendToken(request)) {
      std::lock_guard<std::mutex> held(lock);
      waiting.push_back(request);
      arrived.notify_one();
    }
  }
  return nullptr;
}
