from invoice import average_price, subtotal


def test_subtotal():
    assert subtotal([(3, 2), (4, 1)]) == 10


def test_average_price():
    assert average_price([(2, 1), (5, 2)]) == 4


def test_average_price_of_nothing():
    assert average_price([]) == 0


def test_average_price_of_lines_with_no_items():
    assert average_price([(5, 0)]) == 0
    assert average_price([(2, 0), (3, 0)]) == 0
