//! Where `-o`, `--report` and `--chart` write, and what they leave alone.

use crate::files::{f32s, load, npy};
use crate::harness::{Folder, run};

const MULTIPLY: &str = "multiply a.npy a.npy --device cpu";

/// `a.npy` times itself is 25.
fn folder() -> Folder {
    let folder = Folder::new();
    folder.write("a.npy", npy(&[2], &[3.0, 4.0]));
    folder
}

#[test]
fn a_dash_is_standard_output_or_input_and_no_file() {
    let folder = folder();
    let mut command = folder.command("multiply - a.npy --device cpu -o -");
    let output = command.stdin(std::fs::File::open(folder.path("a.npy")).unwrap()).output().unwrap();
    assert_eq!(load(&output.stdout), f32s(&[], &[25.0]));
    assert!(folder.run("emit 8x8x8 --target sm_80 -o -").succeeds().stdout.contains(".entry"));
    folder.run("tune 8x8x8 --tuning-file -").exits(2, &["--tuning-file", "regular file"]);
    assert_eq!(folder.file_count(), 1);
}

#[test]
fn a_name_that_promises_another_format_is_refused() {
    let folder = folder();
    for name in ["result.csv", "d.npz", "d.safetensors", "d.npz:x", "d.TXT"] {
        folder.run(&format!("{MULTIPLY} -o {name}")).exits(2, &[name, "only as .npy", "standard output"]);
    }
    folder.run("emit 8x8x8 --target sm_80 -o k.cubin").exits(2, &["only as .ptx"]);
    folder.run("emit 8x8x8 --target bmg -o k.spv").exits(2, &["only as .cl"]);
    folder.run("ablate 8x8x8 --report r.pdf").exits(2, &["only as .html"]);
    folder.run("ablate 8x8x8 --chart c.png").exits(2, &["only as .svg"]);
    assert_eq!(folder.file_count(), 1);
    for name in ["D.NPY", "d"] {
        folder.run(&format!("{MULTIPLY} -o {name}")).succeeds();
        assert_eq!(load(&folder.read(name)), f32s(&[], &[25.0]));
    }
}

#[test]
fn a_folder_or_a_missing_one_is_refused_before_any_work() {
    let refused = |name: &str, why| run(&format!("multiply absent.npy absent.npy -o {name}")).exits(2, &[name, why]);
    refused("absent/d.npy", "folder does not exist");
    refused("d.npy/", "it is a folder");
    refused(".", "it is a folder");
}

#[cfg(unix)]
mod unix {
    use std::fs::{self, File, Permissions};
    use std::io::Write;
    use std::os::unix::fs::{FileTypeExt, PermissionsExt, symlink};
    use std::process::Command;

    use super::*;
    use crate::harness::Run;

    #[test]
    fn a_descriptor_is_written_where_the_shell_left_it() {
        let folder = folder();
        symlink("/dev/stdout", folder.path("link.csv")).unwrap();
        let lines = ["/dev/stdout", "/dev/fd/1", "link.csv", "-"].map(|name| format!("{MULTIPLY} -o {name}"));
        for (line, append) in lines.iter().flat_map(|line| [(line, true), (line, false)]) {
            let mut log = File::options().write(true).append(append).open(folder.write("log", "").path("log")).unwrap();
            log.write_all(b"before").unwrap();
            Run::of(folder.command(line).stdout(log.try_clone().unwrap())).succeeds();
            log.write_all(b"after").unwrap();
            let log = folder.read("log");
            let d = log.strip_prefix(b"before").and_then(|rest| rest.strip_suffix(b"after"));
            assert_eq!(d.map(load), Some(f32s(&[], &[25.0])), "{line}");
        }
        let log = File::options().append(true).open(folder.write("log", "before").path("log")).unwrap();
        Run::of(folder.command("emit 8x8x8 --target sm_80 -o /dev/stdout").stdout(log)).succeeds();
        assert!(String::from_utf8(folder.read("log")).is_ok_and(|log| log.starts_with("before") && log.len() > 100));
    }

    #[test]
    fn a_descriptor_that_is_closed_or_only_read_is_an_error() {
        let folder = folder();
        let input = File::open(folder.write("input", "precious").path("input")).unwrap();
        Run::of(folder.command(&format!("{MULTIPLY} -o /dev/stdin")).stdin(input)).exits(1, &["cannot write"]);
        assert_eq!(folder.read("input"), b"precious");
        folder.run(&format!("{MULTIPLY} -o /dev/fd/987")).exits(1, &["descriptor 987 is not open"]);
    }

    #[test]
    fn a_symbolic_link_stays_even_if_its_file_is_new() {
        let folder = folder();
        symlink("real.npy", folder.path("link.npy")).unwrap();
        for _ in ["new", "existing"] {
            folder.run(&format!("{MULTIPLY} -o link.npy")).succeeds();
            assert!(folder.path("link.npy").is_symlink());
            assert_eq!(load(&folder.read("real.npy")), f32s(&[], &[25.0]));
            folder.write("real.npy", "old");
        }
        symlink("loop.npy", folder.path("loop.npy")).unwrap();
        folder.run(&format!("{MULTIPLY} -o loop.npy")).exits(1, &["loop"]);
        assert!(folder.path("loop.npy").is_symlink());
    }

    #[test]
    fn a_replaced_file_keeps_its_mode_and_its_other_names_keep_their_contents() {
        let (folder, line) = (folder(), format!("{MULTIPLY} -o d.npy"));
        let path = folder.write("d.npy", "old").path("d.npy");
        fs::hard_link(&path, folder.path("backup")).unwrap();
        fs::set_permissions(&path, Permissions::from_mode(0o440)).unwrap();
        folder.run(&line).exits(1, &["permission denied"]);
        assert_eq!(folder.read("d.npy"), b"old");
        fs::set_permissions(&path, Permissions::from_mode(0o640)).unwrap();
        folder.run(&line).succeeds();
        assert_eq!((load(&folder.read("d.npy")), folder.read("backup")), (f32s(&[], &[25.0]), b"old".into()));
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o640);
    }

    #[test]
    fn a_named_pipe_is_written_to_and_stays() {
        let folder = folder();
        let path = folder.path("pipe.fifo");
        assert!(Command::new("mkfifo").arg(&path).status().unwrap().success());
        let reader = std::thread::spawn(|| fs::read(path).unwrap());
        folder.run(&format!("{MULTIPLY} -o pipe.fifo")).succeeds();
        assert_eq!(load(&reader.join().unwrap()), f32s(&[], &[25.0]));
        assert!(fs::metadata(folder.path("pipe.fifo")).unwrap().file_type().is_fifo());
    }

    /// Like Ctrl-C, the signal for a file past `ulimit -f` ends the process, and it comes at a known byte.
    #[test]
    #[cfg_attr(not(target_os = "linux"), ignore = "it needs files without a name")]
    fn a_signal_during_the_write_leaves_the_old_file_and_nothing_else() {
        let folder = Folder::new();
        folder.write("a.npy", npy(&[200, 1], &[1.0; 200])).write("d.npy", "precious");
        let multiply = folder.command("multiply a.npy a.npy --transpose-b --device cpu -o d.npy");
        let mut shell = Command::new("sh");
        shell.args(["-c", r#"ulimit -c 0; ulimit -f 64; exec "$0" "$@""#]).arg(multiply.get_program());
        let output = shell.args(multiply.get_args()).current_dir(folder.path("")).output().unwrap();
        assert_eq!(output.status.code(), None, "{}", String::from_utf8_lossy(&output.stderr));
        assert_eq!((folder.read("d.npy"), folder.file_count()), (b"precious".into(), 2));
    }
}
