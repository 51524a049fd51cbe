// MD5 of many messages at once. One hash is sequential, so each SIMD lane or GPU thread takes a message of its own.

#include <accel.hpp>

#include "common.h"

#include <cerrno>
#include <cmath>
#include <cstring>
#include <fstream>

using acc::Expr;
using Word = Expr<uint32_t>;
using State = std::array<Word, 4>;

// This loop is C++'s, so the program gets its 64 steps unrolled, with their constants.
State compress(State state, const std::array<Word, 16> &block) {
    constexpr int rotations[4][4] = {{7, 12, 17, 22}, {5, 9, 14, 20}, {4, 11, 16, 23}, {6, 10, 15, 21}};
    auto [a, b, c, d] = state;
    for (int step = 0; step < 64; step++) {
        int round = step / 16, word[] = {step, 5 * step + 1, 3 * step + 5, 7 * step};
        Word mixed = round == 0   ? (b & c) | (~b & d)
                     : round == 1 ? (d & b) | (~d & c)
                     : round == 2 ? b ^ c ^ d
                                  : c ^ (b | ~d);
        auto constant = uint32_t(std::abs(std::sin(step + 1)) * 0x1p32);
        Word next = b + rotl(a + mixed + constant + block[word[round] % 16], rotations[round][step % 4]);
        a = d, d = c, c = b, b = next;
    }
    return {state[0] + a, state[1] + b, state[2] + c, state[3] + d};
}

// A message is followed by a one bit, zeros, and its length in bits, to fill a whole number of 64-byte blocks.
Expr<uint32_t, 1> md5(Expr<uint32_t, 1> words, Expr<int64_t> first, Expr<int64_t> bytes) {
    auto blocks = (bytes + 72) / 64;
    auto absorb = [&](auto k, State state) {
        std::array<Word, 16> block;
        auto left = i32(clamp(bytes - 64 * k, -1, 64));
        for (int i = 0; i < 16; i++) {
            Word text = acc::if_(left > 4 * i, [&] { return words[first + 16 * k + i]; }, 0);
            block[i] = text | 0x80u << 8 * (left - 4 * i);
        }
        block[14] = select(k == blocks - 1, u32(bytes << 3), block[14]);
        block[15] = select(k == blocks - 1, u32(bytes >> 29), block[15]);
        return compress(state, block);
    };
    auto [a, b, c, d] = acc::for_(acc::range(0, blocks), State{0x67452301, 0xefcdab89, 0x98badcfe, 0x10325476}, absorb);
    return array(a, b, c, d);
}

// Messages one after another, each filled up with zeros to whole little-endian words.
struct Messages {
    void add(const std::string &text) {
        firsts.push_back(words.size());
        lengths.push_back(text.size());
        words.resize(words.size() + (text.size() + 3) / 4);
        text.copy(reinterpret_cast<char *>(words.data() + firsts.back()), text.size());
    }

    std::vector<uint32_t> words;
    std::vector<int64_t> firsts, lengths;
};

int main(int argc, char **argv) try {
    const char *input = nullptr;
    int64_t count = 1000000;
    option options[] = {
        file_argument(&input, "a message in each line; their digests are printed"),
        integer_option("count", &count, 1, 1000000000, "without a file, hash the numbers up to this one"),
    };
    acc::Target target(parse_options(argc, argv, "Computes the MD5 of many messages.", options, COUNT(options)));

    Messages messages;
    if (input) {
        std::ifstream file(input);
        for (std::string line; getline(file, line); messages.add(line)) {
            if (!line.empty() && line.back() == '\r') line.pop_back();
        }
        if (!file.eof()) die("cannot read %s: %s", input, strerror(errno));
    } else {
        for (int64_t number = 1; number <= count; number++) messages.add(std::to_string(number));
    }

    double start = seconds();
    auto hash_all = [](Expr<uint32_t, 1> words, Expr<int64_t, 1> firsts, Expr<int64_t, 1> lengths) {
        return map([&](auto first, auto bytes) { return md5(words, first, bytes); }, firsts, lengths);
    };
    auto hash = acc::compile(hash_all, target);
    if (!input) report_time("compiled", &start);
    auto result = hash(messages.words, messages.firsts, messages.lengths);
    if (!input) report_time("hashed", &start);

    std::vector<uint32_t> digests = result;
    if (!input) printf("the last digest: ");
    for (size_t k = input ? 0 : digests.size() - 4; k < digests.size(); k++) {
        printf("%08x%s", __builtin_bswap32(digests[k]), k % 4 == 3 ? "\n" : "");
    }
} catch (const std::exception &failure) {
    die("%s", failure.what());
}
