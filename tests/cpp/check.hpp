// What the C++ tests share. The first failed check ends the program.

#pragma once

#include <accel.hpp>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#define CHECK(...) ((__VA_ARGS__) ? void() : failure(__FILE__, __LINE__, #__VA_ARGS__, "is false"))
// The statement throws an `acc::Error` with that status, and a message that contains `words`.
#define THROWS(status, words, ...) expect_error(__FILE__, __LINE__, status, words, [&] { __VA_ARGS__; })

[[noreturn]] inline void failure(const char *file, int line, const std::string &code, const std::string &complaint) {
    std::fprintf(stderr, "%s:%d: %s\n    %s\n", file, line, code.c_str(), complaint.c_str());
    std::_Exit(1);
}

template <class F> void expect_error(const char *file, int line, acc_status status, const std::string &words, F f) {
    std::string wanted = "wanted " + std::string(acc_status_name(status)) + " with \"" + words + "\"";
    try {
        f();
    } catch (const acc::Error &error) {
        if (error.status() == status && std::strstr(error.what(), words.c_str())) return;
        failure(file, line, wanted, std::string(acc_status_name(error.status())) + ": " + error.what());
    }
    failure(file, line, wanted, "nothing was thrown");
}

inline acc::Target target_under_test() {
    const char *spec = std::getenv("ACCEL_TEST_TARGET");
    return acc::Target(spec ? spec : "native");
}

inline int run_tests(std::initializer_list<void (*)()> tests) {
    for (auto test : tests) test();
    std::printf("%zu passed, 0 failed\n", tests.size());
    return 0;
}
