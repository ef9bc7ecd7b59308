"""Plain HTTP has no temporary names, so it takes the conformance tests that need none. WebDAV takes them all."""

import pytest

from tests.transports.test_conformance import (  # noqa: F401
    test_a_chain_of_uploads_makes_its_directories,
    test_a_link_that_fails_half_way_is_the_hosts_fault,
    test_a_long_listing_is_whole_and_the_connection_can_be_used_meanwhile,
    test_a_refused_connection_names_the_server,
    test_a_source_of_another_size_than_promised_is_not_staged,
    test_a_wrong_expected_size_changes_nothing,
    test_a_wrong_password_is_reported_and_not_shown,
    test_awkward_names_stay_as_they_are,
    test_closing_ends_the_operation_under_way_and_all_later_ones,
    test_files_of_any_size_arrive_and_come_back_byte_for_byte,
    test_the_callers_own_errors_pass_through,
    test_what_is_missing_is_said_to_be_and_needs_no_removing,
    test_writing_in_place_needs_no_publishing,
)


@pytest.fixture
def site(http_site):
    return http_site


@pytest.fixture
def network_site(http_site):
    return http_site
