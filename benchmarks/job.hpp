// What every contender in C++ shares. It reads jobs from standard input, a line of JSON each, and answers
// each with a report. harness/measure.py describes both, and peers/job.py is this file's twin in Python.
#pragma once

#include <benchmark/benchmark.h>

#include <chrono>
#include <cstdint>
#include <iostream>
#include <map>
#include <nlohmann/json.hpp>
#include <span>
#include <vector>

using nlohmann::json;

/// The milliseconds of a call in each of the job's steps. With `batch_ms`, a step repeats the call for that
/// long however fast it is, so that a short disturbance weighs the same on every contender.
std::vector<double> time_steps(const json& job, const auto& call) {
  const auto time = [&](std::int64_t calls) {
    const auto start = std::chrono::steady_clock::now();
    for (std::int64_t i = 0; i < calls; ++i) {
      call();
      benchmark::ClobberMemory();
    }
    return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
  };
  const double batch_ms = job.value("batch_ms", 0.0);
  std::int64_t between_readings = 1;
  if (batch_ms > 0) call();  // a slow first call would have the clock read after every later one
  while (batch_ms > 0 && time(between_readings) < batch_ms / 100) between_readings *= 2;
  std::vector<double> times(job.at("steps").get<std::size_t>());
  for (double& ms : times) {
    double calls = 0;
    do {
      ms += time(between_readings);
      calls += static_cast<double>(between_readings);
    } while (ms < batch_ms);
    ms /= calls;
  }
  return times;
}

/// Values in [-1, 1) that depend only on the place and the seed.
inline void fill_pattern(std::span<float> values, std::uint32_t seed) {
  for (std::size_t i = 0; i < values.size(); ++i) {
    const std::uint32_t bits = (static_cast<std::uint32_t>(i % 65521) + 65521 * seed) * 2654435761U;
    values[i] = static_cast<float>((bits ^ bits >> 15U) * 2246822519U >> 8U) / 0x1p23F - 1;
  }
}

/// A job's `format`: f32 unless it says otherwise.
template <class DType>
DType format_of(const json& job) {
  const std::string name = job.value("format", "f32");
  return name == "bf16"   ? DType::bf16
         : name == "int8" ? DType::int8
         : name == "int4" ? DType::int4
                          : DType::f32;
}

/// Evenly spaced, from the first value to the last.
inline std::vector<float> samples_of(std::span<const float> values) {
  std::vector<float> samples(256);
  for (std::size_t i = 0; i < samples.size(); ++i) samples[i] = values[i * (values.size() - 1) / 255];
  return samples;
}

/// Gives each job to the function that its `kind` names. Returns the exit status.
inline int serve(const std::map<std::string, json (*)(const json&)>& kinds) try {
  for (std::string line; std::getline(std::cin, line);) {
    const json job = json::parse(line);
    const auto found = kinds.find(job.at("kind").get<std::string>());
    if (found == kinds.end()) throw std::invalid_argument("there is no job of kind " + job.at("kind").dump());
    std::cout << found->second(job) << '\n' << std::flush;
  }
  return EXIT_SUCCESS;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return EXIT_FAILURE;
}
