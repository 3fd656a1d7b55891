//! A few seeds. `scripts/simulate` runs many, optimised.

#[test]
fn the_promises_hold_in_every_simulated_fleet() {
    let failures = weir_sim::run_all(0..48);
    assert!(failures.is_empty(), "replay a seed with scripts/simulate: {failures:#?}");
}

#[test]
fn a_write_that_hung_does_not_count_what_has_refilled() {
    let failures = weir_sim::run(20_350);
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn a_lost_check_counts_once_in_a_process_that_has_never_heard_the_time() {
    let failures = weir_sim::run(1_078);
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn a_seed_always_plays_the_same() {
    for seed in 0..12 {
        assert!(weir_sim::history(seed) == weir_sim::history(seed), "seed {seed}");
    }
}
