//! A few seeds. `scripts/simulate` runs many, optimised.

#[track_caller]
fn passes(seeds: &[u64]) {
    let failures: Vec<_> = seeds.iter().copied().flat_map(weir_sim::run).collect();
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn the_promises_hold_in_every_simulated_fleet() {
    let failures = weir_sim::run_all(0..48);
    assert!(failures.is_empty(), "replay a seed with scripts/simulate: {failures:#?}");
}

#[test]
fn a_write_that_hung_does_not_count_what_has_refilled() {
    passes(&[20_350]);
}

#[test]
fn a_lost_check_counts_once_in_a_process_that_has_never_heard_the_time() {
    passes(&[1_078]);
}

#[test]
fn a_counter_counts_a_denial_once_though_its_check_was_lost() {
    passes(&[57_907, 77_036]);
}

#[test]
fn an_overdraft_does_not_spill_into_the_next_month() {
    passes(&[44_498, 45_076]);
}

#[test]
fn a_charge_in_an_outage_costs_the_client_no_refill() {
    passes(&[85_082]);
}

#[test]
fn what_a_share_admitted_does_not_count_in_the_next_window() {
    passes(&[99_066]);
}

#[test]
fn a_refund_finds_what_was_admitted_before_the_clock_was_known() {
    passes(&[96_275]);
}

#[test]
fn a_refund_and_a_restored_reset_do_not_both_erase_a_take() {
    passes(&[89_417]);
}

#[test]
fn a_cluster_that_hung_up_on_the_first_question_is_found_out() {
    passes(&[67_784]);
}

#[test]
fn late_takes_that_fill_a_bucket_are_refunded_whole() {
    passes(&[37_632]);
}

#[test]
fn a_sliver_of_refill_does_not_cost_a_long_count_a_token() {
    passes(&[29_301]);
}

#[test]
fn a_denied_request_is_free_though_its_overdrawn_token_follows_a_reset() {
    passes(&[29_487]);
}

#[test]
fn a_waiter_that_has_given_up_leaves_no_claim() {
    passes(&[521, 799, 60_995]);
}

#[test]
fn a_seed_always_plays_the_same() {
    for seed in 0..12 {
        assert!(weir_sim::history(seed) == weir_sim::history(seed), "seed {seed}");
    }
}
