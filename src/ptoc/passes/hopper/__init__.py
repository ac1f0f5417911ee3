"""What sm_90a adds, each step a rewrite of the same loops. The rings pass has the rest: TMA loads and multicast."""

from ptoc.passes.hopper.fences import place_fences
from ptoc.passes.hopper.persist import walk_grid
from ptoc.passes.hopper.products import overlap_products
from ptoc.passes.hopper.roles import split_roles
from ptoc.passes.hopper.stores import send_stores, sendable_stores

__all__ = ["overlap_products", "place_fences", "send_stores", "sendable_stores", "split_roles", "walk_grid"]
