//! The `anygemm` command.

fn main() -> anygemm::Result<()> {
    println!("{}", anygemm::Device::best()?);
    Ok(())
}
