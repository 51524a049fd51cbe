# Pictures, through libpng and giflib. The first dimension after any for colour runs from left to right.

"A 3 × 256 palette that passes through these colours."
function gradient(colours...)
    return stack(range(1, length(colours); length=256)) do place
        k = min(floor(Int, place), length(colours) - 1)
        [round(UInt8, a + (b - a) * (place - k)) for (a, b) in zip(colours[k], colours[k+1])]
    end
end

"libpng's `png_image`."
@kwdef mutable struct PngImage
    opaque::Ptr{Cvoid} = C_NULL
    version::UInt32 = 1
    width::UInt32
    height::UInt32
    format::UInt32 = 2    # PNG_FORMAT_RGB
    flags::UInt32 = 0
    colormap_entries::UInt32 = 0
    warning_or_error::UInt32 = 0
    message::NTuple{64,UInt8} = ntuple(_ -> 0x00, 64)
end

"`pixels` is 3 × width × height."
function write_png(path, pixels::Array{UInt8,3})
    image = PngImage(width=size(pixels, 2), height=size(pixels, 3))
    is_written = @ccall "libpng16.so.16".png_image_write_to_file(
        image::Ref{PngImage}, path::Cstring, 0::Cint, pixels::Ptr{UInt8}, 0::Int32, C_NULL::Ptr{Cvoid})::Cint
    is_written != 0 || die("can't write $path: $(String(collect(Iterators.takewhile(!iszero, image.message))))")
    println("wrote ", path)
end

const GIFLIB = "libgif.so.7"

"Writes an animation that loops. Each `frame(k)` is a width × height matrix of columns of `palette`, counted from 0."
function write_gif(frame, path, width, height, count, palette::Matrix{UInt8}; frames_a_second=25)
    status = Ref{Cint}(0)
    check(is_done) = is_done || die("can't write $path: $(Libc.strerror())")
    write(path, "")    # giflib would make a file that only its owner can read.
    gif = @ccall GIFLIB.EGifOpenFileName(path::Cstring, false::Bool, status::Ptr{Cint})::Ptr{Cvoid}
    check(gif != C_NULL)
    function extension(code, blocks...)
        check(1 == @ccall GIFLIB.EGifPutExtensionLeader(gif::Ptr{Cvoid}, code::Cint)::Cint)
        for block in blocks
            check(1 == @ccall GIFLIB.EGifPutExtensionBlock(
                gif::Ptr{Cvoid}, length(block)::Cint, block::Ptr{UInt8})::Cint)
        end
        check(1 == @ccall GIFLIB.EGifPutExtensionTrailer(gif::Ptr{Cvoid})::Cint)
    end

    colours = @ccall GIFLIB.GifMakeMapObject(256::Cint, palette::Ptr{UInt8})::Ptr{Cvoid}
    @ccall GIFLIB.EGifSetGifVersion(gif::Ptr{Cvoid}, true::Bool)::Cvoid
    check(1 == @ccall GIFLIB.EGifPutScreenDesc(
        gif::Ptr{Cvoid}, width::Cint, height::Cint, 8::Cint, 0::Cint, colours::Ptr{Cvoid})::Cint)
    @ccall GIFLIB.GifFreeMapObject(colours::Ptr{Cvoid})::Cvoid
    extension(0xff, Vector{UInt8}("NETSCAPE2.0"), UInt8[1, 0, 0])    # Repeat for ever.
    for k in 1:count
        pixels = frame(k)::Matrix{UInt8}
        extension(0xf9, UInt8[0, 100÷frames_a_second, 0, 0])    # The delay.
        check(1 == @ccall GIFLIB.EGifPutImageDesc(
            gif::Ptr{Cvoid}, 0::Cint, 0::Cint, width::Cint, height::Cint, false::Bool, C_NULL::Ptr{Cvoid})::Cint)
        check(1 == @ccall GIFLIB.EGifPutLine(gif::Ptr{Cvoid}, pixels::Ptr{UInt8}, length(pixels)::Cint)::Cint)
        show_progress(k, count)
    end
    check(1 == @ccall GIFLIB.EGifCloseFile(gif::Ptr{Cvoid}, status::Ptr{Cint})::Cint)
    println("wrote ", path)
end
