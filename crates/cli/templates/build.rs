fn main() {
    hardtack_bake::build_script::link("appliance.toml");
}
