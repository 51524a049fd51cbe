# The command line and the console.

using Accel

"`--name VALUE`. The default gives the type, and `nothing` stands for a path. The option `file` needs no name."
struct Option
    default::Any
    help::String
    bounds::Any
end

Option(default, help) = Option(default, help, nothing)

die(message) = throw(ArgumentError(message))

"Calls `body` with the options and the target, and returns the exit status."
function with_options(body, arguments, about; options...)
    options = (; options..., target=Option("native", "where to run, such as native:threads=4 or ptx"))
    try
        if "--help" in arguments
            show_help(about, options)
        else
            chosen = parse_options(arguments, options)
            body(chosen, Accel.Target(chosen.target))
        end
        return 0
    catch error
        error isa Union{ArgumentError,AccelError,SystemError} || rethrow()
        show_progress(1, 1)
        println(stderr, error isa ArgumentError ? error.msg : sprint(showerror, error))
        return 1
    end
end

function show_help(about, options)
    println(about, "\n")
    for (name, (; default, help)) in pairs(options)
        println("  ", rpad(name == :file ? "FILE" : "--$name", 14), help, isnothing(default) ? "" : " [$default]")
    end
end

function parse_options(arguments, options)
    chosen, rest = Dict{Symbol,Any}(name => option.default for (name, option) in pairs(options)), copy(arguments)
    while !isempty(rest)
        argument = popfirst!(rest)
        given = match(r"^--([^=]*)(?:=(.*))?$", argument)
        name = isnothing(given) ? :file : Symbol(given[1])
        haskey(options, name) && (name != :file || isnothing(chosen[name])) || die("unexpected argument \"$argument\"")
        text = isnothing(given) ? argument : !isnothing(given[2]) ? given[2] :
               isempty(rest) ? die("--$name needs a value") : popfirst!(rest)
        chosen[name] = parse_value(name, options[name], String(text))
    end
    return NamedTuple(chosen)
end

function parse_value(name, (; default, bounds)::Option, text)
    default isa Number || return text
    value = tryparse(typeof(default), text)
    !isnothing(value) && bounds[1] <= value <= bounds[2] && return value
    die("--$name takes $(default isa Integer ? "an integer" : "a number") from $(join(bounds, " to ")), not \"$text\"")
end

"Draws a bar, if stderr is a terminal. It goes away when all is done."
function show_progress(done, total)
    stderr isa Base.TTY || return
    print(stderr, "\r\e[K", done < total ? "[$(rpad("="^(40done ÷ total), 40))] $done of $total" : "")
end
