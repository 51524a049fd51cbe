# Plane waves at equal angles add up to a pattern that is ordered but never repeats.

using Accel
include("../common/common.jl")

"A shade for each pixel. `waves` is an argument like any other, so one program serves for any number of them."
function quasicrystal(side, waves, wavelength, phase)
    angles = (0:waves-1) .* Float32(π) ./ waves
    across, down = cos.(angles), sin.(angles)
    place(pixel) = (pixel - (side + 1) / 2.0f0) * 2.0f0 * π / wavelength
    function shade(x, y)
        height = sum(@. (1 + cos(x * across + y * down + phase)) / 2)
        # The shade rises to white, falls back to black, and so on.
        return round(UInt8, 255 * (1 - abs(mod(height, 2) - 1)))
    end
    return [shade(place(i), place(j)) for i in 1:side, j in 1:side]
end

function (@main)(arguments)
    with_options(arguments, "Draws an animated quasicrystal.";
        side=Option(400, "pixels", (1, 8192)),
        waves=Option(7, "how many waves", (1, 1000)),
        wavelength=Option(24.0f0, "in pixels", (1, 10000)),
        frames=Option(40, "frames in one period", (1, 10000)),
        output=Option("quasicrystals.gif", "the animation"),
    ) do (; side, waves, wavelength, frames, output), target
        draw = Accel.compile(quasicrystal; target)
        palette = gradient((10, 10, 60), (20, 120, 160), (250, 220, 120), (255, 255, 255))
        write_gif(output, side, side, frames, palette) do k
            draw(side, waves, wavelength, Float32(2π * (k - 1) / frames))
        end
    end
end
