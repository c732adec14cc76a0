//! The compiler watches the dashboard's files that it has read, but would not notice a new one.

fn main() {
    println!("cargo::rerun-if-changed=dashboard");
}
