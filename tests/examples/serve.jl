# Runs the Julia examples in one process, since starting one takes longer than they do.
#
# Each line of input is a folder, a script and its arguments, separated by NUL. What the script prints goes to the files
# .stdout and .stderr in that folder, and its exit status is the reply.

const scripts = Dict{String,Module}()

for line in eachline()
    folder, script, arguments... = String.(split(line, '\0'))
    loaded = get!(() -> @eval(module $(gensym()) include($script) end), scripts, script)
    status = cd(folder) do
        redirect_stdio(() -> @invokelatest(loaded.main(arguments)); stdout=".stdout", stderr=".stderr")
    end
    println(status)
    flush(stdout)
end
