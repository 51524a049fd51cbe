// Succeeds if the C++ headers are all installed, and work as C++20.

#include <accel.hpp>
#include <span>

int main() {
    auto count = acc::compile([](acc::Expr<int, 1> x) { return sum(i32(x != 2 && 0 == x % 2)); });
    const int numbers[] = {0, 1, 2, 4, 6};
    return count(std::span(numbers).subspan(1)) == 2 ? 0 : 1;
}
