import hashlib
import random

from support import Example


class Md5(Example):
    name = "md5"

    def check(self, lengths: list[int], *arguments: object) -> None:
        bytes_in_lines = [byte for byte in range(256) if byte not in b"\r\n"]
        messages = [bytes(random.Random(length).choices(bytes_in_lines, k=length)) for length in lengths]
        (self.folder / "lines").write_bytes(b"\r\n".join(messages[:9]) + b"\n" + b"\n".join(messages[9:]))
        digests = [hashlib.md5(message).hexdigest() for message in messages]
        self.assertEqual(self.succeed("lines", *arguments).split(), digests)

    def test_every_length(self) -> None:
        self.check([*range(300), 100_000])

    def test_simulated_gpu(self) -> None:
        self.check([*range(0, 50, 7), *range(54, 66), 200], "--target", "ptx")

    def test_numbers(self) -> None:
        self.assertIn(hashlib.md5(b"1000000").hexdigest(), self.succeed())

    def test_no_lines(self) -> None:
        (self.folder / "empty").touch()
        self.assertEqual(self.succeed("empty"), "")
        self.refuse("No such file", "missing")
