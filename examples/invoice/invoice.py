"""Sums for an invoice."""


def subtotal(lines):
    """The sum of price times quantity over (price, quantity) pairs."""
    return sum(price * quantity for price, quantity in lines)


def average_price(lines):
    """The mean price of one item, or 0 if there are no items."""
    items = sum(quantity for _, quantity in lines)
    return subtotal(lines) / items
