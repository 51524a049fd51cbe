//! The memory limit of the process's control group, past which the kernel kills it instead of refusing memory.

use std::fs;
use std::path::Path;

/// How one version of the interface shows the limit.
struct Version {
    file_system: &'static str,
    /// The name to look for in `/proc/self/cgroup` and in the options of the mount. Version 2 has none.
    controller: Option<&'static str>,
    limit_file: &'static str,
}

/// A machine may have both at once.
const VERSIONS: [Version; 2] = [
    Version { file_system: "cgroup", controller: Some("memory"), limit_file: "memory.limit_in_bytes" },
    Version { file_system: "cgroup2", controller: None, limit_file: "memory.max" },
];

/// The least limit of the process's group and of those above it.
pub fn memory_limit() -> Option<usize> {
    let read = |path| fs::read(path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).ok();
    least_limit(&read("/proc/self/cgroup")?, &read("/proc/self/mountinfo")?)
}

fn least_limit(groups: &str, mounts: &str) -> Option<usize> {
    let mut limits = Vec::new();
    for version in &VERSIONS {
        let Some(group) = version.group(groups) else { continue };
        for mount in mounts.lines() {
            // In a container, the mount shows only the part of the hierarchy from the container's own group down.
            let Some((root, mount_point)) = version.root_and_mount_point(mount) else { continue };
            let Ok(below_root) = Path::new(group).strip_prefix(root) else { continue };
            for ancestor in below_root.ancestors() {
                let file = Path::new(mount_point).join(ancestor).join(version.limit_file);
                let Ok(text) = fs::read_to_string(file) else { continue };
                // In version 2, a group with no limit has the word `max` here.
                if let Ok(limit) = text.trim().parse::<usize>() {
                    limits.push(limit);
                }
            }
        }
    }
    limits.into_iter().min()
}

impl Version {
    /// The path of the process's group in this hierarchy, given the text of `/proc/self/cgroup`.
    fn group<'a>(&self, groups: &'a str) -> Option<&'a str> {
        groups.lines().find_map(|line| {
            let (_hierarchy, rest) = line.split_once(':')?;
            let (controllers, group) = rest.split_once(':')?;
            controllers.split(',').any(|name| name == self.controller.unwrap_or("")).then_some(group)
        })
    }

    /// Parses a line of `mountinfo`, if it is a mount of this hierarchy.
    fn root_and_mount_point<'a>(&self, mount: &'a str) -> Option<(&'a str, &'a str)> {
        let (place, kind) = mount.split_once(" - ")?;
        let [_, _, _, root, mount_point, ..] = place.split(' ').collect::<Vec<_>>()[..] else { return None };
        let [file_system, _, options] = kind.split(' ').collect::<Vec<_>>()[..] else { return None };
        let has_controller = self.controller.is_none_or(|wanted| options.split(',').any(|option| option == wanted));
        (file_system == self.file_system && has_controller).then_some((root, mount_point))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_limit_of_either_version_counts() {
        let folder = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("one/memory.limit_in_bytes", "9223372036854771712"),
            ("one/jobs/memory.limit_in_bytes", "3000"),
            ("one/jobs/ours/memory.limit_in_bytes", "5000"),
            ("two/jobs/memory.max", "7000"),
            ("two/jobs/ours/memory.max", "max"),
        ] {
            let path = folder.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{limit}\n")).unwrap();
        }
        let top = folder.path().display();
        let mounts = format!(
            "40 36 0:36 / {top}/one rw - cgroup cgroup rw,cpu,memory\n46 36 0:42 / {top}/two rw - cgroup2 cgroup2 rw\n"
        );
        assert_eq!(least_limit("4:cpu,memory:/jobs/ours\n0::/\n", &mounts), Some(3000));
        assert_eq!(least_limit("3:pids:/jobs/ours\n0::/jobs/ours\n", &mounts), Some(7000));
        assert_eq!(least_limit("0::/\n", &mounts), None);

        let container = format!("40 36 0:36 /docker/1f {top}/one/jobs/ours ro master:9 - cgroup cgroup rw,memory");
        assert_eq!(least_limit("4:memory:/docker/1f\n", &container), Some(5000));
    }
}
