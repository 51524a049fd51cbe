# Runs the `julia` blocks of a page in order. If the next block is `text`, that is what one must print.

using Test

blocks = collect(eachmatch(r"^```(\w*)\n(.*?)^```$"ms, read(only(ARGS), String)))
page = Module()

@testset "manual" begin
    for (k, block) in enumerate(blocks)
        block[1] == "julia" || continue
        printed = mktemp() do path, file
            redirect_stdout(() -> include_string(page, block[2], abspath("example.jl")), file)
            close(file)
            read(path, String)
        end
        @test printed == (k < length(blocks) && blocks[k+1][1] == "text" ? blocks[k+1][2] : "")
    end
end
