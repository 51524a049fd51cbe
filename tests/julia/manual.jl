# Runs the `julia` blocks of each page in order. If the next block is `text`, that is what one must print.

using Test

@testset "$(basename(file))" for file in ARGS
    blocks = collect(eachmatch(r"^```(\w*)\n(.*?)^```$"ms, read(file, String)))
    page = Module()
    for (k, block) in enumerate(blocks)
        block[1] == "julia" || continue
        printed = mktemp() do path, output
            redirect_stdout(() -> include_string(page, block[2], abspath("example.jl")), output)
            close(output)
            read(path, String)
        end
        @test printed == (k < length(blocks) && blocks[k+1][1] == "text" ? blocks[k+1][2] : "")
    end
end
