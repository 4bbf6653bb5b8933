money: {name: Payments, children: [{id: billing, name: a wrong charge or a refund}]}
orders:
  name: Orders
  children:
    - {id: delivery, name: shipping and delivery}
    - {id: defect, name: a broken or faulty product}
access: {name: Access, children: [{id: account, name: logging in to an account}]}
