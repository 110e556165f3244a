//! What the command tells about itself: examples, and completions for shells.

use std::process::Command;

use crate::harness::{Folder, Run, run};

#[test]
fn the_help_has_examples_beside_its_other_notes() {
    let help = run("--help").succeeds().stdout;
    assert!(["Examples:", "anygemm multiply a.npy", "Exit status"].iter().all(|text| help.contains(text)), "{help}");
    let help = run("multiply --help").succeeds().stdout;
    assert!(["gelu_tanh", "swiglu", "logsumexp", "where"].iter().all(|name| help.contains(name)), "{help}");
    let help = run("bench -h").succeeds().stdout;
    assert!(help.contains("anygemm bench --suite") && !help.contains("anygemm tune"), "{help}");
}

#[test]
fn each_shell_gets_completions_with_the_subcommands_flags() {
    for shell in ["bash", "zsh", "fish", "powershell", "elvish"] {
        assert!(run(&format!("completions {shell}")).succeeds().stdout.contains("transpose-b"), "{shell}");
    }
    run("completions dos").exits(2, &["dos", "bash"]);
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "it needs bash")]
fn bash_completes_a_flag() {
    let folder = Folder::new();
    folder.write("anygemm.bash", run("completions bash").succeeds().stdout);
    let script =
        r#". "$0"; COMP_WORDS=(anygemm bench --ag); COMP_CWORD=2; _anygemm anygemm --ag bench; echo $COMPREPLY"#;
    let run = Run::of(Command::new("bash").args(["-c", script]).arg(folder.path("anygemm.bash")));
    assert_eq!(run.succeeds().stdout, "--against\n");
}
