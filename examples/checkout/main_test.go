package main

func Example() {
	main()
	// Output:
	// plain       completed   stock 8, money 70
	// too-dear    compensated stock 8, money 70
	//   step "charge": permanent failure: not enough money
	// too-many    compensated stock 8, money 70
	//   step "reserve": permanent failure: not enough stock
	// answer-lost completed   stock 5, money 25
}
